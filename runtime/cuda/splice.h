/*
 * Fitting tcgd's nodes into a capture. Each is launched after the last node of some stream. An event that the program
 * has already recorded there does not cover it, so work that waits for that event would race with tcgd's node, and
 * the node would be left unjoined.
 */
#pragma once

#include "runtime/cuda/capture.h"

/**
 * Make each successor of a program's node, and the end of the capture, depend on tcgd's nodes after that node
 * too. The program's nodes get no new order among themselves, and one that it has not joined stays unjoined.
 * @param origin The stream on which the capture has begun, and is about to end.
 */
struct tcgd_error *tcgd_capture_splice(const struct tcgd_capture *capture, void *origin);
