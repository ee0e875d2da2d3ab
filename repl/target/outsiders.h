/* Processes that work for the program without tcgd in them. Their modules go unseen, which rules out `clean`. */
#pragma once

#include "repl/target/run.h"

/** Look for a process of the program that has loaded PyTorch alone: if that is due, or `at_once`. */
void outsiders_search(struct run *run, bool at_once);
/** The program has joined a Ray cluster of so many nodes. Only those that it has started pass tcgd to their workers. */
void outsiders_note_cluster(struct run *run, int64_t nodes);
