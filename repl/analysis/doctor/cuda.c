/* Checking the CUDA driver, NVRTC and the kernels. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "repl/analysis/doctor/doctor.h"
#include "repl/target/helper.h"
#include "runtime/cuda/compile.h"
#include "runtime/cuda/gpu.h"

#define PYTHON_SECONDS 20
#define CUDA_SECONDS 120

/* Where a wheel or conda keeps NVRTC. It imports no PyTorch, and nothing from the current folder. */
static const char find_nvrtc[] = "import sys\n"
				 "sys.path[:] = filter(None, sys.path)\n"
				 "import glob\n"
				 "for folder in [glob.escape(path) + '/nvidia/*' for path in sys.path] + "
				 "[glob.escape(sys.prefix)]:\n"
				 "    for path in sorted(glob.glob(folder + '/lib/libnvrtc.so.*'))[-1:]:\n"
				 "        print(path)\n"
				 "        sys.exit()\n";

/** The child prints each finding as a line, so that those before a crash are kept. */
static void tell(const char *name, const char *status, json_t *detail, const char *advice)
{
	json_auto_t *finding = doctor_finding(name, status, detail, advice);
	TCGD_AUTO_FREE char *text = json_dumps(finding, 0);
	dprintf(STDOUT_FILENO, "\n%s\n", text);
}

/** Frees the error. */
static void tell_error(const char *name, const char *status, struct tcgd_error *error, const char *advice)
{
	tell(name, status, tcgd_json_text(tcgd_error_message(error)), advice);
	tcgd_error_free(error);
}

static bool mentions(const struct tcgd_error *error, const char *text)
{
	return strstr(tcgd_error_message(error), text);
}

/** @return The number of devices that can be used. */
static int check_driver(void)
{
	int version = 0, count = 0;
	struct tcgd_error *error = tcgd_driver_load() ?: TCGD_CU(DriverGetVersion, &version) ?: TCGD_CU(DeviceGetCount, &count);
	if (!error && count)
		tell("driver", "ok",
		     json_sprintf("CUDA %d.%d, %d device%s", version / 1000, version % 1000 / 10, count,
				  count == 1 ? "" : "s"),
		     NULL);
	else if (!error || mentions(error, "CUDA_ERROR_NO_DEVICE"))
		tell_error("driver", "absent", error ? error : tcgd_error_new("it sees no device"),
			   "CPU tensors need none. For a GPU, see to CUDA_VISIBLE_DEVICES and `nvidia-smi`.");
	else if (mentions(error, "libcuda.so.1: cannot open") || mentions(error, "CUDA_ERROR_STUB_LIBRARY"))
		tell_error(
			"driver", "absent", error,
			"CPU tensors need none. For a GPU, install NVIDIA's driver, or give a container --gpus all.");
	else
		tell_error("driver", "failed", error,
			   "It takes driver 525 (CUDA 12) or later. If `nvidia-smi` fails too, reboot or install it "
			   "again.");
	return error ? 0 : count;
}

static bool check_compiler(const char *path, bool needed)
{
	struct tcgd_compiler compiler;
	/* The search prefers one that is loaded, as the program's PyTorch would have this one. */
	if (*path && !getenv("TCGD_NVRTC"))
		dlopen(path, RTLD_NOW);
	struct tcgd_error *error = tcgd_compiler_find(NULL, &compiler);
	if (error) {
		tell_error("nvrtc", needed ? "failed" : "absent", error,
			   "Only GPUs need it. Every CUDA build of PyTorch brings it: name that Python with --python.");
		return false;
	}
	tell("nvrtc", "ok", tcgd_json_format("%d.%d, %s", compiler.major, compiler.minor, compiler.path), NULL);
	return true;
}

static const char *advice_on(const struct tcgd_error *error)
{
	if (mentions(error, "OUT_OF_MEMORY") || mentions(error, "UNAVAILABLE") || mentions(error, "ALREADY_IN_USE"))
		return "The device is full, or is reserved for another process: `nvidia-smi` shows which.";
	if (mentions(error, "PTX") || mentions(error, "NO_BINARY") || mentions(error, "compute capability"))
		return "NVRTC, the driver and the device do not go together: set TCGD_NVRTC to one of the driver's "
		       "version.";
	return "Tensors on this device will not be probed. Please report this output.";
}

static void check_device(int ordinal)
{
	struct tcgd_gpu *gpu;
	char name[32];
	snprintf(name, sizeof(name), "device %d", ordinal);
	struct tcgd_error *error = tcgd_gpu_get(ordinal, &gpu);
	if (error)
		tell_error(name, "failed", error, advice_on(error));
	else
		tell(name, "ok",
		     tcgd_json_format("%s, compute capability %d.%d: the kernels' digests equal the CPU's", gpu->name,
				      gpu->capability / 10, gpu->capability % 10),
		     NULL);
}

static int check_in_child(void *nvrtc)
{
	int count = check_driver();
	if (check_compiler(nvrtc, count))
		for (int ordinal = 0; ordinal < count; ordinal++)
			check_device(ordinal);
	return 0;
}

static struct tcgd_error *ask_python(const char *python, struct outcome *outcome)
{
	char *argv[] = { (char *)python, "-c", (char *)find_nvrtc, NULL };
	struct tcgd_error *error = helper_run(argv, "", PYTHON_SECONDS, outcome);
	if (!error && outcome->status)
		error = tcgd_error_new("%s does not answer as Python would%s%s", python, *outcome->output ? ": " : "",
				       outcome_last_line(outcome));
	return error;
}

struct tcgd_error *doctor_check_cuda(json_t *checks, const char *python)
{
	AUTO_OUTCOME search = { 0 };
	AUTO_OUTCOME outcome = { 0 };
	struct tcgd_error *error = ask_python(python ? python : "python", &search);
	if (error && python)
		return error;
	if (error) {
		tcgd_error_free(error);
		outcome_clear(&search);
		tcgd_error_free(ask_python("python3", &search));
	}
	const char *nvrtc = *outcome_last_line(&search) == '/' ? outcome_last_line(&search) : "";
	if ((error = helper_call(check_in_child, (void *)nvrtc, CUDA_SECONDS, &outcome)))
		return error;
	for (char *rest = outcome.output, *line; (line = strsep(&rest, "\n"));) {
		json_auto_t *finding = json_loads(line, 0, NULL);
		if (json_object_get(finding, "status"))
			json_array_append(checks, finding);
	}
	if (outcome.status)
		json_array_append_new(
			checks,
			doctor_finding("cuda", "failed",
				       outcome.status == HELPER_TIMED_OUT
					       ? json_sprintf("the next check gave no answer in %d s", CUDA_SECONDS)
					       : json_sprintf("the next check crashed, with status %d", outcome.status),
				       "The driver or a device is at fault: see `nvidia-smi` and `dmesg`."));
	return NULL;
}
