/*
 * Fitting tcgd's nodes into a capture. Each is launched after the last node of some stream. An event that the program
 * has already recorded there does not cover it, so whoever waits for that event runs beside it, and may be the only one
 * to join the stream.
 */
#ifndef TCGD_CUDA_SPLICE_H
#define TCGD_CUDA_SPLICE_H

#include "runtime/cuda/capture.h"

/**
 * Make whatever directly follows the program's nodes follow tcgd's nodes behind them too, and so the end of the
 * capture. The program's nodes get no new order among themselves, and one that it has not joined stays unjoined.
 * @param origin The stream on which the capture has begun, and is about to end.
 */
struct tcgd_error *tcgd_capture_splice(const struct tcgd_capture *capture, void *origin);

#endif
