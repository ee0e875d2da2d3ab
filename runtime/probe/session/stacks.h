/*
 * Giving a debugger every thread's Python stack, though the process hangs with the interpreter lock held.
 *
 * The debugger queues TCGD_STACKS_SIGNAL with a number. The process writes faulthandler's dump to its marker file, and
 * then a NUL and that number, as an int. repl/target/stacks.c is the other side.
 */
#pragma once

/** The signal for which to register faulthandler; or 0 if the program has a use for it. */
int tcgd_hook_stacks_signal(void);
/** Once faulthandler has been registered to write to this file, take its place as the handler. */
void tcgd_hook_stacks_serve(int fd);
