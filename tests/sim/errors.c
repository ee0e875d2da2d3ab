/* The names and texts of errors. The runtime API has the same numbers under other names. */
#include <cuda_runtime_api.h>

#include "base.h"

#define ROW(driver, runtime, text)                                                                                     \
	{                                                                                                              \
		CUDA_##driver, "CUDA_" #driver, "cuda" #runtime, text                                                  \
	}

static const struct error {
	int code;
	const char *driver_name, *runtime_name, *text;
} errors[] = {
	ROW(SUCCESS, Success, "no error"),
	ROW(ERROR_INVALID_VALUE, ErrorInvalidValue, "invalid argument"),
	ROW(ERROR_OUT_OF_MEMORY, ErrorMemoryAllocation, "out of memory"),
	ROW(ERROR_NOT_INITIALIZED, ErrorInitializationError, "initialization error"),
	ROW(ERROR_DEINITIALIZED, ErrorCudartUnloading, "driver shutting down"),
	ROW(ERROR_NO_DEVICE, ErrorNoDevice, "no CUDA-capable device is detected"),
	ROW(ERROR_INVALID_DEVICE, ErrorInvalidDevice, "invalid device ordinal"),
	ROW(ERROR_INVALID_IMAGE, ErrorInvalidKernelImage, "device kernel image is invalid"),
	ROW(ERROR_INVALID_CONTEXT, ErrorDeviceUninitialized, "invalid device context"),
	ROW(ERROR_NO_BINARY_FOR_GPU, ErrorNoKernelImageForDevice,
	    "no kernel image is available for execution on the device"),
	ROW(ERROR_ECC_UNCORRECTABLE, ErrorECCUncorrectable, "uncorrectable ECC error encountered"),
	ROW(ERROR_PEER_ACCESS_UNSUPPORTED, ErrorPeerAccessUnsupported,
	    "peer access is not supported between these two devices"),
	ROW(ERROR_INVALID_PTX, ErrorInvalidPtx, "a PTX JIT compilation failed"),
	ROW(ERROR_JIT_COMPILER_NOT_FOUND, ErrorJitCompilerNotFound, "PTX JIT compiler library not found"),
	ROW(ERROR_UNSUPPORTED_PTX_VERSION, ErrorUnsupportedPtxVersion,
	    "the provided PTX was compiled with an unsupported toolchain"),
	ROW(ERROR_JIT_COMPILATION_DISABLED, ErrorJitCompilationDisabled, "PTX JIT compilation was disabled"),
	ROW(ERROR_FILE_NOT_FOUND, ErrorFileNotFound, "file not found"),
	ROW(ERROR_INVALID_HANDLE, ErrorInvalidResourceHandle, "invalid resource handle"),
	ROW(ERROR_ILLEGAL_STATE, ErrorIllegalState, "the operation cannot be performed in the present state"),
	ROW(ERROR_LOSSY_QUERY, ErrorLossyQuery, "attempted introspection would be semantically lossy"),
	ROW(ERROR_NOT_FOUND, ErrorSymbolNotFound, "named symbol not found"),
	ROW(ERROR_NOT_READY, ErrorNotReady, "device not ready"),
	ROW(ERROR_ILLEGAL_ADDRESS, ErrorIllegalAddress, "an illegal memory access was encountered"),
	ROW(ERROR_LAUNCH_OUT_OF_RESOURCES, ErrorLaunchOutOfResources, "too many resources requested for launch"),
	ROW(ERROR_LAUNCH_TIMEOUT, ErrorLaunchTimeout, "the launch timed out and was terminated"),
	ROW(ERROR_CONTEXT_IS_DESTROYED, ErrorContextIsDestroyed, "context is destroyed"),
	ROW(ERROR_ASSERT, ErrorAssert, "device-side assert triggered"),
	ROW(ERROR_HOST_MEMORY_ALREADY_REGISTERED, ErrorHostMemoryAlreadyRegistered,
	    "part or all of the requested memory range is already mapped"),
	ROW(ERROR_HOST_MEMORY_NOT_REGISTERED, ErrorHostMemoryNotRegistered,
	    "pointer does not correspond to a registered memory region"),
	ROW(ERROR_ILLEGAL_INSTRUCTION, ErrorIllegalInstruction, "an illegal instruction was encountered"),
	ROW(ERROR_MISALIGNED_ADDRESS, ErrorMisalignedAddress, "misaligned address"),
	ROW(ERROR_LAUNCH_FAILED, ErrorLaunchFailure, "unspecified launch failure"),
	ROW(ERROR_NOT_PERMITTED, ErrorNotPermitted, "operation not permitted"),
	ROW(ERROR_NOT_SUPPORTED, ErrorNotSupported, "operation not supported"),
	ROW(ERROR_SYSTEM_DRIVER_MISMATCH, ErrorSystemDriverMismatch,
	    "system has unsupported display driver / cuda driver combination"),
	ROW(ERROR_STREAM_CAPTURE_UNSUPPORTED, ErrorStreamCaptureUnsupported,
	    "operation not permitted when stream is capturing"),
	ROW(ERROR_STREAM_CAPTURE_INVALIDATED, ErrorStreamCaptureInvalidated,
	    "operation failed due to a previous error during capture"),
	ROW(ERROR_STREAM_CAPTURE_MERGE, ErrorStreamCaptureMerge,
	    "operation would result in a merge of separate capture sequences"),
	ROW(ERROR_STREAM_CAPTURE_UNMATCHED, ErrorStreamCaptureUnmatched,
	    "capture was not ended in the same stream as it began"),
	ROW(ERROR_STREAM_CAPTURE_UNJOINED, ErrorStreamCaptureUnjoined, "capturing stream has unjoined work"),
	ROW(ERROR_STREAM_CAPTURE_ISOLATION, ErrorStreamCaptureIsolation,
	    "dependency created on uncaptured work in another stream"),
	ROW(ERROR_STREAM_CAPTURE_IMPLICIT, ErrorStreamCaptureImplicit,
	    "operation would make the legacy stream depend on a capturing blocking stream"),
	ROW(ERROR_CAPTURED_EVENT, ErrorCapturedEvent,
	    "operation not permitted on an event last recorded in a capturing stream"),
	ROW(ERROR_STREAM_CAPTURE_WRONG_THREAD, ErrorStreamCaptureWrongThread,
	    "attempt to terminate a thread-local capture sequence from another thread"),
	ROW(ERROR_GRAPH_EXEC_UPDATE_FAILURE, ErrorGraphExecUpdateFailure,
	    "the graph update was not performed because it included changes which violated constraints specific to "
	    "instantiated graph update"),
	ROW(ERROR_UNKNOWN, ErrorUnknown, "unknown error"),
};

static const struct error *find(int code)
{
	for (size_t i = 0; i < LENGTH(errors); i++)
		if (errors[i].code == code)
			return &errors[i];
	return NULL;
}

CUresult cuGetErrorName(CUresult code, const char **name)
{
	const struct error *error = find(code);
	*name = error ? error->driver_name : NULL;
	return error ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult code, const char **text)
{
	const struct error *error = find(code);
	*text = error ? error->text : NULL;
	return error ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

const char *cudaGetErrorName(cudaError_t code)
{
	const struct error *error = find(code);
	return error ? error->runtime_name : "unrecognized error code";
}

const char *cudaGetErrorString(cudaError_t code)
{
	const struct error *error = find(code);
	return error ? error->text : "unrecognized error code";
}
