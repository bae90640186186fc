package dev.pinion.tools;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.testing.Child;
import dev.pinion.testing.RequiresFabric;
import dev.pinion.testing.RequiresGpu;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class DoctorTest {
  @TempDir Path temp;

  @Test
  void aMachineWithoutAGpuWorksAndGetsAdvice() throws Exception {
    String output = doctor().env("CUDA_VISIBLE_DEVICES", "").run().assertSuccess();
    assertLine(output, "!! +CUDA driver .+\n +Host memory and transfers work without it.*");
    assertLine(output, "ok +UCX +1\\.\\d+.*");
    assertLine(output, "ok +UCX transports .*tcp.*a test message went over .*(sysv|posix).*");
  }

  @Test
  @RequiresGpu
  void describesTheGpu() throws Exception {
    String output = doctor().run().assertSuccess();
    assertLine(output, "ok +GPU 0 .*memory pools work");
    assertLine(output, "ok +UCX transports .*cuda_copy.*");
  }

  @Test
  @RequiresFabric
  void listsLibfabricsDomainsAndWorksWithoutIt() throws Exception {
    assertLine(doctor().run().assertSuccess(), "ok +libfabric .*tcp on lo.*");
    String output = doctor().options("-Dpinion.fabric.library=" + temp).run().assertSuccess();
    assertLine(output, "!! +libfabric .*Install libfabric.*");
  }

  @Test
  void whatStopsPinionIsNamedAndFailsTheRun() throws Exception {
    Child.Result noUcx = doctor().options("-Dpinion.ucx.home=" + temp).run();
    assertEquals(1, noUcx.exitCode());
    assertLine(noUcx.output(), "!! +UCX .*\\Q" + temp + "\\E.*");

    Child.Result noLibrary = doctor().options("-Dpinion.tmpdir=/dev/null").run();
    assertEquals(1, noLibrary.exitCode());
    assertLine(noLibrary.output(), "!! +Native library .*/dev/null.*");
    assertLine(noLibrary.output(), ".. +Huge pages .*");
  }

  @Test
  void readsTheKernelsSettings() throws IOException {
    Host host = new Host(temp);
    write("proc/self/limits", "Max locked memory         65536      unlimited    bytes\n");
    write("sys/kernel/mm/transparent_hugepage/enabled", "always madvise [never]\n");
    write("proc/sys/kernel/yama/ptrace_scope", "2\n");
    assertEquals("64.0 KiB", host.lockLimit().state());
    assertEquals("never", host.hugePages().state());
    host.findings().forEach(finding -> assertFalse(finding.advice().isEmpty(), finding::toString));

    write("proc/self/limits", "Max locked memory         unlimited  unlimited    bytes\n");
    write("sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never\n");
    write("proc/sys/kernel/yama/ptrace_scope", "1\n");
    write("sys/class/infiniband/mlx5_0/node_type", "");
    write("dev/shm/segment", "");
    assertTrue(host.rdma().state().startsWith("mlx5_0"));
    host.findings().forEach(finding -> assertEquals("", finding.advice(), finding::toString));
  }

  private static Child.Builder doctor() {
    return Child.jvm(Main.class, "doctor");
  }

  private static void assertLine(String output, String pattern) {
    assertTrue(output.matches("(?s:.*\n)?" + pattern + "\n(?s:.*)"), output);
  }

  private void write(String file, String text) throws IOException {
    Files.createDirectories(temp.resolve(file).getParent());
    Files.writeString(temp.resolve(file), text);
  }
}
