/* User objects: the program's resources, kept alive by graphs. */
#ifndef SIM_USER_OBJECT_H
#define SIM_USER_OBJECT_H

#include <cuda.h>

/* A graph's reference. After the last of all, the destructor runs on another thread. */
void user_object_retain(CUuserObject object);
void user_object_release(CUuserObject object);

#endif
