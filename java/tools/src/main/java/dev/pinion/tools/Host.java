package dev.pinion.tools;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** What the kernel's files under a root folder say about this machine. */
record Host(Path root) {
  private static final long SMALL_SHARED_MEMORY = 64 << 20;

  List<Finding> findings() {
    return List.of(lockLimit(), hugePages(), sharedMemory(), crossMemory(), rdma());
  }

  Finding lockLimit() {
    String limit = find("proc/self/limits", "Max locked memory +(\\S+)").orElse("unknown");
    if (limit.equals("unlimited")) {
      return Finding.fine("Memlock limit", limit);
    }
    return new Finding(
        "Memlock limit",
        limit.matches("\\d+") ? Text.bytes(Long.parseLong(limit)) : limit,
        "It caps RDMA, and locking the pool without a GPU. Use `ulimit -l unlimited`, or `docker"
            + " run --ulimit memlock=-1`.");
  }

  Finding hugePages() {
    String file = "sys/kernel/mm/transparent_hugepage/enabled";
    String mode = find(file, "\\[(\\w+)]").orElse("not in this kernel");
    if (mode.equals("always") || mode.equals("madvise")) {
      return Finding.fine("Huge pages", "transparent, " + mode);
    }
    return new Finding(
        "Huge pages",
        mode,
        "Pinned pools start more slowly. As root: `echo madvise > /" + file + "`.");
  }

  Finding sharedMemory() {
    long free = root.resolve("dev/shm").toFile().getUsableSpace();
    String state = Text.bytes(free) + " free in /dev/shm";
    if (free > SMALL_SHARED_MEMORY) {
      return Finding.fine("Shared memory", state);
    }
    return new Finding(
        "Shared memory",
        state,
        "Each UCX worker takes a few MiB of it. Enlarge it, as with `docker run --shm-size=1g`.");
  }

  Finding crossMemory() {
    String scope = find("proc/sys/kernel/yama/ptrace_scope", "(\\d+)").orElse("0");
    // At scope 1, UCX opts its own process in.
    if (Integer.parseInt(scope) <= 1) {
      return Finding.fine("Process access", "Yama lets UCX copy straight between processes (cma)");
    }
    return new Finding(
        "Process access",
        "kernel.yama.ptrace_scope is " + scope,
        "Large same-host messages take an extra copy. A scope of 0 or 1 avoids it.");
  }

  Finding rdma() {
    List<String> devices =
        Stream.ofNullable(root.resolve("sys/class/infiniband").toFile().list())
            .flatMap(Stream::of)
            .sorted()
            .toList();
    if (devices.isEmpty()) {
      return new Finding(
          "RDMA devices",
          "none",
          "Traffic to other hosts uses TCP. For an InfiniBand or RoCE adapter, install its driver"
              + " and rdma-core.");
    }
    return Finding.fine(
        "RDMA devices", String.join(", ", devices) + " (they need a system UCX built with verbs)");
  }

  private Optional<String> find(String file, String pattern) {
    try {
      Matcher match = Pattern.compile(pattern).matcher(Files.readString(root.resolve(file)));
      return match.find() ? Optional.of(match.group(1)) : Optional.empty();
    } catch (IOException absent) {
      return Optional.empty();
    }
  }
}
