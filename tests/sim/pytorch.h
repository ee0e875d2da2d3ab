/* Loading aten/, as built for the PyTorch of this process. */
#ifndef SIM_PYTORCH_H
#define SIM_PYTORCH_H

/* It does nothing without PyTorch, or without arithmetic. The caller may not hold the simulator's lock. */
void pytorch_load_arithmetic(void);

#endif
