package dev.pinion.memory;

import java.util.Arrays;

/** A CUDA call failed, or there is no usable GPU. Immutable. */
public class CudaException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The cause, as CUDA names it. */
  private final CudaError cudaError;

  /** Creates one for an error code of the driver or the runtime, which number errors alike. */
  public CudaException(String message, int errorCode) {
    super(message);
    cudaError = CudaError.parseErrorCode(errorCode);
  }

  /** Returns the cause, as CUDA names it. */
  public CudaError getCudaError() {
    return cudaError;
  }

  /** Returns a fixed text: the message names the native call that failed. */
  public String getNativeStacktrace() {
    return CudfException.NO_STACKTRACE;
  }

  /**
   * The errors of the CUDA runtime API, with its names and codes. The fatal ones come as a {@link
   * CudaFatalException}.
   */
  public enum CudaError {
    /** A code that this list lacks. */
    UnknownNativeError(-1),
    /** An argument is out of range. */
    cudaErrorInvalidValue(1),
    /** There is not enough memory. */
    cudaErrorMemoryAllocation(2),
    /** The driver could not start. */
    cudaErrorInitializationError(3),
    /** The process is exiting, and the driver has been unloaded. */
    cudaErrorCudartUnloading(4),
    /** The profiler is off for this run. */
    cudaErrorProfilerDisabled(5),
    /** Retired by CUDA. */
    cudaErrorProfilerNotInitialized(6),
    /** Retired by CUDA. */
    cudaErrorProfilerAlreadyStarted(7),
    /** Retired by CUDA. */
    cudaErrorProfilerAlreadyStopped(8),
    /** A launch asks for more threads, blocks or shared memory than the GPU has. */
    cudaErrorInvalidConfiguration(9),
    /** A pitch is out of range. */
    cudaErrorInvalidPitchValue(12),
    /** There is no device symbol of that name. */
    cudaErrorInvalidSymbol(13),
    /** Retired by CUDA. */
    cudaErrorInvalidHostPointer(16),
    /** Retired by CUDA. */
    cudaErrorInvalidDevicePointer(17),
    /** A texture is not valid. */
    cudaErrorInvalidTexture(18),
    /** A texture is not bound as it must be. */
    cudaErrorInvalidTextureBinding(19),
    /** A channel format is not valid. */
    cudaErrorInvalidChannelDescriptor(20),
    /** A copy names no known direction. */
    cudaErrorInvalidMemcpyDirection(21),
    /** Retired by CUDA. */
    cudaErrorAddressOfConstant(22),
    /** Retired by CUDA. */
    cudaErrorTextureFetchFailed(23),
    /** Retired by CUDA. */
    cudaErrorTextureNotBound(24),
    /** Retired by CUDA. */
    cudaErrorSynchronizationError(25),
    /** A texture of integers was read with linear filtering. */
    cudaErrorInvalidFilterSetting(26),
    /** A texture's format cannot be read as normalized. */
    cudaErrorInvalidNormSetting(27),
    /** Retired by CUDA. */
    cudaErrorMixedDeviceExecution(28),
    /** Retired by CUDA. */
    cudaErrorNotYetImplemented(31),
    /** Retired by CUDA. */
    cudaErrorMemoryValueTooLarge(32),
    /** The process has loaded the driver's link-time stub, and not the driver. */
    cudaErrorStubLibrary(34),
    /** The driver is missing or too old. */
    cudaErrorInsufficientDriver(35),
    /** This call needs a newer driver. */
    cudaErrorCallRequiresNewerDriver(36),
    /** A surface is not valid. */
    cudaErrorInvalidSurface(37),
    /** Two device variables share a name. */
    cudaErrorDuplicateVariableName(43),
    /** Two textures share a name. */
    cudaErrorDuplicateTextureName(44),
    /** Two surfaces share a name. */
    cudaErrorDuplicateSurfaceName(45),
    /** The GPU is busy, or its compute mode keeps this process out. */
    cudaErrorDevicesUnavailable(46),
    /** The current context does not suit this runtime. */
    cudaErrorIncompatibleDriverContext(49),
    /** A kernel was launched without a configuration. */
    cudaErrorMissingConfiguration(52),
    /** Retired by CUDA. */
    cudaErrorPriorLaunchFailure(53),
    /** Kernels launched kernels past the deepest level. */
    cudaErrorLaunchMaxDepthExceeded(65),
    /** A kernel that uses file-scope textures was launched from the device. */
    cudaErrorLaunchFileScopedTex(66),
    /** A kernel that uses file-scope surfaces was launched from the device. */
    cudaErrorLaunchFileScopedSurf(67),
    /** A kernel waited for its children at too deep a level. */
    cudaErrorSyncDepthExceeded(68),
    /** Too many launches from the device are pending. */
    cudaErrorLaunchPendingCountExceeded(69),
    /** The kernel does not exist, or is for another architecture. */
    cudaErrorInvalidDeviceFunction(98),
    /** The driver finds no GPU. */
    cudaErrorNoDevice(100),
    /** There is no GPU of that number. */
    cudaErrorInvalidDevice(101),
    /** The GPU has no valid licence. */
    cudaErrorDeviceNotLicensed(102),
    /** The self-test of the driver or the runtime failed. */
    cudaErrorSoftwareValidityNotEstablished(103),
    /** The runtime failed as it started. */
    cudaErrorStartupFailure(127),
    /** A module's code is not valid. */
    cudaErrorInvalidKernelImage(200),
    /** The thread has no valid context. */
    cudaErrorDeviceUninitialized(201),
    /** A graphics buffer could not be mapped. */
    cudaErrorMapBufferObjectFailed(205),
    /** A graphics buffer could not be unmapped. */
    cudaErrorUnmapBufferObjectFailed(206),
    /** A mapped array cannot be destroyed. */
    cudaErrorArrayIsMapped(207),
    /** The resource is mapped already. */
    cudaErrorAlreadyMapped(208),
    /** The module has no code for this GPU. */
    cudaErrorNoKernelImageForDevice(209),
    /** The resource has been acquired already. */
    cudaErrorAlreadyAcquired(210),
    /** The resource is not mapped. */
    cudaErrorNotMapped(211),
    /** The resource is mapped, but not as an array. */
    cudaErrorNotMappedAsArray(212),
    /** The resource is mapped, but not as a pointer. */
    cudaErrorNotMappedAsPointer(213),
    /** The GPU's memory has an error that ECC cannot correct. Fatal. */
    cudaErrorECCUncorrectable(214),
    /** The GPU does not have that limit. */
    cudaErrorUnsupportedLimit(215),
    /** Another thread has the exclusive use of the GPU. */
    cudaErrorDeviceAlreadyInUse(216),
    /** These GPUs cannot reach each other's memory. */
    cudaErrorPeerAccessUnsupported(217),
    /** PTX failed to compile. */
    cudaErrorInvalidPtx(218),
    /** The OpenGL or DirectX context is not valid. */
    cudaErrorInvalidGraphicsContext(219),
    /** An NVLink has an error that cannot be corrected. Fatal. */
    cudaErrorNvlinkUncorrectable(220),
    /** The driver's PTX compiler is not installed. */
    cudaErrorJitCompilerNotFound(221),
    /** The PTX is newer than the driver. */
    cudaErrorUnsupportedPtxVersion(222),
    /** Compiling PTX is turned off. */
    cudaErrorJitCompilationDisabled(223),
    /** The GPU does not offer that execution affinity. */
    cudaErrorUnsupportedExecAffinity(224),
    /** The code waits for the device from within a kernel, which this GPU does not allow. */
    cudaErrorUnsupportedDevSideSync(225),
    /** The GPU contained a fault, such as a bad access to a peer's memory. Fatal. */
    cudaErrorContained(226),
    /** A kernel's source is not valid. */
    cudaErrorInvalidSource(300),
    /** A file does not exist. */
    cudaErrorFileNotFound(301),
    /** A shared object lacks a symbol. */
    cudaErrorSharedObjectSymbolNotFound(302),
    /** A shared object failed to start. */
    cudaErrorSharedObjectInitFailed(303),
    /** A system call failed. */
    cudaErrorOperatingSystem(304),
    /** The handle of a stream, an event or the like is not valid. */
    cudaErrorInvalidResourceHandle(400),
    /** A resource is not in a state for the call. */
    cudaErrorIllegalState(401),
    /** The answer would leave something out, so the query is refused. */
    cudaErrorLossyQuery(402),
    /** There is no symbol of that name. */
    cudaErrorSymbolNotFound(500),
    /** The queued work has not ended yet. */
    cudaErrorNotReady(600),
    /** A kernel touched an address that is not mapped. Fatal. */
    cudaErrorIllegalAddress(700),
    /** A launch needs more registers or arguments than the GPU has room for. */
    cudaErrorLaunchOutOfResources(701),
    /** A kernel ran past the watchdog's limit. Fatal. */
    cudaErrorLaunchTimeout(702),
    /** A launch mixes texturing modes. */
    cudaErrorLaunchIncompatibleTexturing(703),
    /** Access to that peer is on already. */
    cudaErrorPeerAccessAlreadyEnabled(704),
    /** Access to that peer is not on. */
    cudaErrorPeerAccessNotEnabled(705),
    /** The setting cannot change once the context is in use. */
    cudaErrorSetOnActiveProcess(708),
    /** The thread's context has been destroyed. */
    cudaErrorContextIsDestroyed(709),
    /** An assertion failed in a kernel. Fatal. */
    cudaErrorAssert(710),
    /** The GPU has no room for another peer. */
    cudaErrorTooManyPeers(711),
    /** The host memory is registered already. */
    cudaErrorHostMemoryAlreadyRegistered(712),
    /** The host memory is not registered. */
    cudaErrorHostMemoryNotRegistered(713),
    /** A kernel overflowed or corrupted its stack. Fatal. */
    cudaErrorHardwareStackError(714),
    /** A kernel ran an illegal instruction. Fatal. */
    cudaErrorIllegalInstruction(715),
    /** A kernel touched a misaligned address. Fatal. */
    cudaErrorMisalignedAddress(716),
    /** A kernel used an instruction on the wrong kind of memory. Fatal. */
    cudaErrorInvalidAddressSpace(717),
    /** A kernel jumped to an address that has no code. Fatal. */
    cudaErrorInvalidPc(718),
    /** A kernel failed as it ran. Fatal. */
    cudaErrorLaunchFailure(719),
    /** A cooperative launch has more blocks than can run at once. */
    cudaErrorCooperativeLaunchTooLarge(720),
    /** A kernel ended without freeing its tensor memory. */
    cudaErrorTensorMemoryLeak(721),
    /** The call is not permitted, as when a fabric handle is exported without an IMEX channel. */
    cudaErrorNotPermitted(800),
    /** The GPU or the system does not support the call. */
    cudaErrorNotSupported(801),
    /** A service that CUDA needs, such as the fabric manager, is not running. */
    cudaErrorSystemNotReady(802),
    /** The driver's library and its kernel module are of different versions. */
    cudaErrorSystemDriverMismatch(803),
    /** The GPU does not support the forward-compatibility driver. */
    cudaErrorCompatNotSupportedOnDevice(804),
    /** The MPS daemon or server cannot be reached. */
    cudaErrorMpsConnectionFailed(805),
    /** A call to the MPS server failed. */
    cudaErrorMpsRpcFailure(806),
    /** The MPS server takes no clients yet. */
    cudaErrorMpsServerNotReady(807),
    /** The MPS server has no room for another client. */
    cudaErrorMpsMaxClientsReached(808),
    /** The MPS server has no room for another connection. */
    cudaErrorMpsMaxConnectionsReached(809),
    /** The MPS server has ended this client. */
    cudaErrorMpsClientTerminated(810),
    /** Launches from the device are not supported in this configuration. */
    cudaErrorCdpNotSupported(811),
    /** The code mixes two versions of launching from the device. */
    cudaErrorCdpVersionMismatch(812),
    /** The call is not allowed while the stream is captured. */
    cudaErrorStreamCaptureUnsupported(900),
    /** An earlier error has spoilt the stream's capture. */
    cudaErrorStreamCaptureInvalidated(901),
    /** The call would merge two captures. */
    cudaErrorStreamCaptureMerge(902),
    /** The capture did not begin on this stream. */
    cudaErrorStreamCaptureUnmatched(903),
    /** A stream forked from the capture and has not joined it again. */
    cudaErrorStreamCaptureUnjoined(904),
    /** The call would make captured work depend on work outside the capture. */
    cudaErrorStreamCaptureIsolation(905),
    /** The call would make a capture depend on the legacy stream. */
    cudaErrorStreamCaptureImplicit(906),
    /** The event was last recorded in a capture. */
    cudaErrorCapturedEvent(907),
    /** A capture must end on the thread that began it. */
    cudaErrorStreamCaptureWrongThread(908),
    /** A wait timed out. */
    cudaErrorTimeout(909),
    /** A graph cannot be updated in that way. */
    cudaErrorGraphExecUpdateFailure(910),
    /** A device outside CUDA failed while CUDA waited for it. */
    cudaErrorExternalDevice(911),
    /** A launch's cluster size is not valid. */
    cudaErrorInvalidClusterSize(912),
    /** The kernel has not been loaded. */
    cudaErrorFunctionNotLoaded(913),
    /** A resource is of the wrong type for the call. */
    cudaErrorInvalidResourceType(914),
    /** The resources do not suffice for the call. */
    cudaErrorInvalidResourceConfiguration(915),
    /** The driver failed, and does not say why. */
    cudaErrorUnknown(999),
    /** Retired by CUDA. */
    cudaErrorApiFailureBase(10000);

    private final int code;

    CudaError(int code) {
      this.code = code;
    }

    /** Returns the error with this code, or {@link #UnknownNativeError}. */
    public static CudaError parseErrorCode(int errorCode) {
      return Arrays.stream(values())
          .filter(error -> error.code == errorCode)
          .findFirst()
          .orElse(UnknownNativeError);
    }
  }
}
