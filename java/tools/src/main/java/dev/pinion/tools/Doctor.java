package dev.pinion.tools;

import dev.pinion.fabric.Libfabric;
import dev.pinion.internal.NativeLoader;
import dev.pinion.memory.Cuda;
import dev.pinion.memory.CudaAsyncMemoryPool;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.Tag;
import dev.pinion.ucx.TagMask;
import dev.pinion.ucx.Ucx;
import dev.pinion.ucx.Worker;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.function.Supplier;

/** Says what this machine offers Pinion, and what to do about each thing that it lacks. */
final class Doctor {
  private static final Duration PATIENCE = Duration.ofSeconds(10);

  private Doctor() {}

  /** Returns whether Pinion can work here at all. It can without a GPU. */
  static boolean run() {
    Finding.fine("Java", Runtime.version() + " in " + System.getProperty("java.home")).print();
    boolean loaded =
        check(
            "Native library",
            Doctor::library,
            "Nothing works without it. It needs x86-64 Linux with glibc 2.34 or later.");
    if (loaded
        && check(
            "CUDA driver",
            Doctor::driver,
            "Host memory and transfers work without it. For device memory, install NVIDIA's driver,"
                + " or start the container with `--gpus all`.")) {
      for (int i = 0; i < Cuda.getDeviceCount(); i++) {
        int device = i;
        check(
            "GPU " + device,
            () -> gpu(device),
            "See whether `nvidia-smi` shows it as full or in exclusive use.");
      }
    }
    boolean transfers =
        loaded
            && check(
                "UCX",
                Doctor::ucx,
                "Set -Dpinion.ucx.home to a prefix with UCX 1.12 or later, or unset it to use the"
                    + " jar's.")
            && check(
                "UCX transports",
                Doctor::transports,
                "Look at the UCX_* environment variables and at any ucx.conf; the defaults need"
                    + " neither.");
    if (loaded) {
      check(
          "libfabric",
          Doctor::libfabric,
          "Only dev.pinion.fabric needs it. FI_PROVIDER, if set, limits the providers.");
    }
    new Host(Path.of("/")).findings().forEach(Finding::print);
    System.out.println(transfers ? "\nPinion works here." : "\nPinion cannot transfer data here.");
    return transfers;
  }

  private static boolean check(String subject, Supplier<String> probe, String advice) {
    try {
      Finding.fine(subject, probe.get()).print();
      return true;
    } catch (RuntimeException | LinkageError | OutOfMemoryError e) {
      new Finding(subject, Text.describe(e), advice).print();
      return false;
    }
  }

  private static String library() {
    NativeLoader.load();
    return "Pinion " + NativeLoader.class.getPackage().getImplementationVersion();
  }

  private static String driver() {
    int count = Cuda.getDeviceCount();
    if (count == 0) {
      throw new IllegalStateException("no GPU is visible");
    }
    int version = Cuda.getDriverVersion();
    return "CUDA "
        + version / 1000
        + "."
        + version % 1000 / 10
        + ", "
        + count
        + (count == 1 ? " GPU" : " GPUs");
  }

  private static String gpu(int device) {
    Cuda.setDevice(device);
    new CudaAsyncMemoryPool(device).close();
    return "%s, compute capability %s.%s, %s free of %s, memory pools work"
        .formatted(
            Cuda.getDeviceName(device),
            Cuda.getComputeCapabilityMajor(),
            Cuda.getComputeCapabilityMinor(),
            Text.bytes(Cuda.memGetInfo().free),
            Text.bytes(Cuda.memGetInfo().total));
  }

  private static String ucx() {
    Ucx.Library library = Ucx.library();
    return library.version()
        + switch (library.source()) {
          case BUNDLED -> ", from Pinion's jar";
          case SYSTEM -> ", the system's: " + library.path();
          case HOME_PROPERTY -> ", from -Dpinion.ucx.home: " + library.path();
          case PROCESS -> ", already in the process: " + library.path();
        };
  }

  private static String libfabric() {
    List<String> domains = Libfabric.domains().stream().map(Object::toString).toList();
    if (domains.isEmpty()) {
      throw new IllegalStateException("no provider has message endpoints");
    }
    return Libfabric.version() + ": " + String.join(", ", domains);
  }

  private static String transports() {
    try (Context context = Context.create();
        Worker sender = context.createWorker();
        Worker receiver = context.createWorker();
        Endpoint endpoint = sender.connect(receiver.address())) {
      endpoint.tagSend(new byte[1], Tag.of(0));
      receiver.tagRecv(new byte[1], Tag.of(0), TagMask.FULL).await(PATIENCE);
      return String.join(", ", context.transports())
          + "; a test message went over "
          + String.join(", ", endpoint.transports());
    }
  }
}
