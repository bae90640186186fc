package dev.pinion.internal;

import static org.junit.jupiter.api.Assertions.assertEquals;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.PinnedMemoryPool;
import dev.pinion.testing.Child;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.Tag;
import dev.pinion.ucx.TagMask;
import dev.pinion.ucx.Worker;
import java.io.File;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;

/** Pinion as Spark and servers load it: in several class loaders, off the system class path. */
class ClassLoadersTest {
  @Test
  void completionsArriveInEachLoaderAndTheJvmExits() throws Exception {
    URL testClasses = Host.class.getProtectionDomain().getCodeSource().getLocation();
    String output =
        Child.jvm(Host.class, System.getProperty("java.class.path"))
            .options("-cp", Path.of(testClasses.toURI()).toString())
            .run()
            .assertSuccess();
    assertEquals(3, output.lines().filter("received 42"::equals).count(), output);
  }

  /** Starts two copies at the same moment, and a third once nothing refers to those. */
  static final class Host {
    public static void main(String[] args) throws Exception {
      FutureTask<Object> first = new FutureTask<>(() -> runIsolated(args[0]));
      new Thread(first).start();
      System.out.println(runIsolated(args[0]));
      System.out.println(first.get());
      System.gc();
      System.out.println(runIsolated(args[0]));
    }

    private static Object runIsolated(String classPath) throws Exception {
      List<URL> urls = new ArrayList<>();
      for (String entry : classPath.split(File.pathSeparator)) {
        urls.add(Path.of(entry).toUri().toURL());
      }
      ClassLoader loader =
          new URLClassLoader(urls.toArray(URL[]::new), ClassLoader.getPlatformClassLoader());
      Class<?> guest = loader.loadClass("dev.pinion.internal.ClassLoadersTest$Guest");
      return ((Callable<?>) guest.getConstructor().newInstance()).call();
    }
  }

  /** Has a progress thread deliver a message, and closes nothing. */
  public static final class Guest implements Callable<String> {
    @Override
    public String call() throws Exception {
      PinnedMemoryPool.initialize(1 << 20);
      Context context = Context.create();
      Worker receiver = context.createWorker();
      HostMemoryBuffer in = PinnedMemoryPool.allocate(1);
      CompletableFuture<String> delivered = new CompletableFuture<>();
      receiver
          .tagRecv(in, Tag.of(1), TagMask.FULL)
          .onCompletion((info, failure) -> delivered.complete("received " + in.getByte(0)));
      context.createWorker().connect(receiver.address()).tagSend(new byte[] {42}, Tag.of(1));
      String result = delivered.get(30, TimeUnit.SECONDS);
      long copies =
          Files.readAllLines(Path.of("/proc/self/maps")).stream()
              .filter(line -> line.contains("libucp.so"))
              .map(line -> line.substring(line.indexOf('/')))
              .distinct()
              .count();
      return copies == 1 ? result : copies + " copies of UCX are loaded";
    }
  }
}
