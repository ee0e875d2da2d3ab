/* The lists of sentences in an answer: its errors, doubts and notes. */
#pragma once

#include "runtime/base/json.h"

#define ADD_SENTENCE(list, ...) json_array_append_new(list, tcgd_json_format(__VA_ARGS__))
