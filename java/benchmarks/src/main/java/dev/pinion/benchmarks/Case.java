package dev.pinion.benchmarks;

import dev.pinion.benchmarks.sweep.Suite;
import java.io.IOException;
import java.io.OutputStream;
import java.util.List;

/** One Java contender on one workload, in a JVM of its own so that no case trains another's JIT. */
final class Case {
  private Case() {}

  public static void main(String[] args) throws Exception {
    Thread.setDefaultUncaughtExceptionHandler(
        (thread, failure) -> {
          failure.printStackTrace();
          Runtime.getRuntime().halt(1);
        });
    new Thread(Case::endWithTheHarness).start();
    Options options = new Options(args);
    switch (options.text("case")) {
      case "churn" -> Allocations.churn(options);
      case "handoff" -> Allocations.handOff(options);
      case "pin" -> Allocations.pin(options);
      case "bookkeeping" -> Allocations.bookkeeping(options);
      case "copy" -> Copies.run(options);
      case "sweep" -> sweep(options);
      case "ucx" -> Transfers.run(options);
      case "jucx" -> JucxLink.run(options);
      case "netty" -> NettyStream.run(options);
      case "fabric" -> FabricTransfers.run(options);
      case "fi_pingpong" -> FiPingpong.run(options);
      default -> throw new IllegalArgumentException(options.text("case"));
    }
  }

  private static void sweep(Options options) throws Exception {
    Suite.valueOf(options.text("suite")).run(List.of(options.text("rows").split(",")));
    Meter.finish();
  }

  private static void endWithTheHarness() {
    try {
      System.in.transferTo(OutputStream.nullOutputStream());
    } catch (IOException e) {
      e.printStackTrace();
    }
    Runtime.getRuntime().halt(1);
  }
}
