#include "runtime/cuda/station.h"

#include <pthread.h>
#include <string.h>

#include "runtime/cuda/compile.h"
#include "runtime/cuda/describe.h"

/* As many as the probe kernel's launch bounds let a multiprocessor hold. */
#define BLOCKS_PER_PROCESSOR 3
#define LEAST_CAPABILITY 70

static struct tcgd_station *stations[TCGD_MAX_DEVICES];
static struct tcgd_error *failures[TCGD_MAX_DEVICES];
static int limit;
static bool disowned;

struct tcgd_visit tcgd_visit_begin(const struct tcgd_station *station)
{
	struct tcgd_visit visit = { CU_CAPTURE_RELAXED, false };
	void *current = NULL;
	tcgd_cu.ThreadExchangeStreamCaptureMode(&visit.mode);
	tcgd_cu.CtxGetCurrent(&current);
	visit.pushed = current != station->context && !tcgd_cu.CtxPushCurrent(station->context);
	return visit;
}

void tcgd_visit_end(struct tcgd_visit *visit)
{
	void *context;
	if (visit->pushed)
		tcgd_cu.CtxPopCurrent(&context);
	tcgd_cu.ThreadExchangeStreamCaptureMode(&visit->mode);
}

static struct tcgd_error *identify(struct tcgd_station *station)
{
	int device, major, minor, processors;
	struct tcgd_error *error;
	if ((error = tcgd_driver_load()) || (error = TCGD_CU(DeviceGet, &device, station->ordinal)) ||
	    (error = TCGD_CU(DeviceGetName, station->name, sizeof(station->name), device)) ||
	    (error = TCGD_CU(DeviceGetAttribute, &major, CU_ATTRIBUTE_MAJOR, device)) ||
	    (error = TCGD_CU(DeviceGetAttribute, &minor, CU_ATTRIBUTE_MINOR, device)) ||
	    (error = TCGD_CU(DeviceGetAttribute, &processors, CU_ATTRIBUTE_PROCESSORS, device)))
		return error;
	station->capability = 10 * major + minor;
	station->max_blocks = (unsigned)processors * BLOCKS_PER_PROCESSOR;
	if (station->capability < LEAST_CAPABILITY)
		return tcgd_error_new("its compute capability is %d.%d, and the kernels need 7.0", major, minor);
	return TCGD_CU(DevicePrimaryCtxRetain, &station->context, device);
}

static struct tcgd_error *equip(struct tcgd_station *station)
{
	TCGD_AUTO_FREE void *image = NULL;
	void *module;
	struct tcgd_error *error = tcgd_compile_kernels(station->capability, &image);
	if (error)
		return error;
	TCGD_VISIT(station);
	if ((error = TCGD_CU(ModuleLoadData, &module, image)) ||
	    (error = TCGD_CU(ModuleGetFunction, &station->probe_kernel, module, "tcgd_probe_kernel")) ||
	    (error = TCGD_CU(ModuleGetFunction, &station->replay_kernel, module, "tcgd_replay_kernel")) ||
	    (error = TCGD_CU(StreamCreate, &station->stream, CU_STREAM_NON_BLOCKING)) ||
	    (error = tcgd_block_device(station, sizeof(struct tcgd_latch), &station->latch)))
		return error;
	tcgd_graph_name_kernel(station->probe_kernel, "tcgd_probe_kernel");
	tcgd_graph_name_kernel(station->replay_kernel, "tcgd_replay_kernel");
	return tcgd_station_test(station);
}

struct tcgd_error *tcgd_station_get(int ordinal, struct tcgd_station **station)
{
	if ((*station = tcgd_station_find(ordinal)))
		return NULL;
	if (disowned || ordinal < 0 || ordinal >= TCGD_MAX_DEVICES)
		return tcgd_error_new("CUDA device %d is out of this process's reach", ordinal);
	if (!failures[ordinal]) {
		/* One that fails is kept too: the device may still be writing to its memory. */
		static struct tcgd_station storage[TCGD_MAX_DEVICES];
		struct tcgd_station *opened = &storage[ordinal];
		opened->ordinal = ordinal;
		if (!(failures[ordinal] = identify(opened)) && !(failures[ordinal] = equip(opened))) {
			*station = stations[ordinal] = opened;
			limit = ordinal < limit ? limit : ordinal + 1;
			return NULL;
		}
	}
	return tcgd_error_new("cannot probe CUDA device %d: %s", ordinal, tcgd_error_message(failures[ordinal]));
}

struct tcgd_station *tcgd_station_find(int ordinal)
{
	return ordinal >= 0 && ordinal < limit ? stations[ordinal] : NULL;
}

void tcgd_stations_disown(void)
{
	disowned |= tcgd_cu.Init != NULL;
	limit = 0;
}

bool tcgd_station_has_failed(struct tcgd_station *station)
{
	if (!station->fault) {
		TCGD_VISIT(station);
		int result = tcgd_cu.StreamQuery(station->stream);
		station->fault = result == CU_NOT_READY ? 0 : result;
	}
	return station->fault;
}

static struct tcgd_lane *find_lane(struct tcgd_lanes *lanes, void *stream)
{
	unsigned long thread = (uintptr_t)stream == CU_STREAM_PER_THREAD ? pthread_self() : 0;
	for (size_t i = 0; i < lanes->count; i++)
		if (lanes->items[i].stream == stream && lanes->items[i].thread == thread)
			return &lanes->items[i];
	struct tcgd_lane *lane = tcgd_array_extend(&lanes->items, lanes->count, sizeof(*lane));
	if (lane) {
		*lane = (struct tcgd_lane){ .stream = stream, .thread = thread };
		lanes->count++;
	}
	return lane;
}

struct tcgd_error *tcgd_station_launch(struct tcgd_station *station, void *stream, struct tcgd_lanes *lanes,
				       struct tcgd_probe_arguments *arguments, struct tcgd_block *outgrown)
{
	int64_t tiles = tcgd_tile_count(arguments->view.dtype, tcgd_view_numel(&arguments->view));
	unsigned blocks = tiles < 1 ? 1 : tiles < station->max_blocks ? (unsigned)tiles : station->max_blocks;
	if (blocks > 1) {
		struct tcgd_lane *lane = find_lane(lanes, stream);
		size_t size = sizeof(struct tcgd_scratch) + blocks * sizeof(struct tcgd_share);
		if (!lane)
			return tcgd_error_memory();
		if (lane->scratch.size < size) {
			struct tcgd_block larger;
			struct tcgd_error *error = tcgd_block_device(station, size, &larger);
			if (error)
				return error;
			*outgrown = lane->scratch;
			lane->scratch = larger;
		}
		arguments->scratch = (void *)lane->scratch.device;
	}
	TCGD_VISIT(station);
	return TCGD_CU(LaunchKernel, station->probe_kernel, blocks, 1, 1, TCGD_DEVICE_THREADS, 1, 1, 0, stream,
		       (void *[]){ arguments }, NULL);
}
