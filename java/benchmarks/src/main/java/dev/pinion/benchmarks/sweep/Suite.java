package dev.pinion.benchmarks.sweep;

import dev.pinion.memory.PinnedMemoryPool;
import java.util.List;
import java.util.Locale;
import java.util.function.Consumer;
import java.util.stream.Collectors;

/** Rows that share one JVM, as an application's calls do. Immutable. */
public enum Suite {
  START(StartRows::addTo),
  SCALE(ScaleRows::addTo),
  HOST(HostRows::addTo),
  POOL(PoolRows::addTo),
  CUDA(CudaRows::addTo),
  UCX(UcxRows::addTo),
  FABRIC(FabricRows::addTo);

  private static final long POOL_BYTES = 256 << 20;

  private final Consumer<Table> filler;

  Suite(Consumer<Table> filler) {
    this.filler = filler;
  }

  /** Returns the rows, in the order in which they run. */
  public List<Row> rows() {
    Table table = new Table();
    filler.accept(table);
    return table.rows;
  }

  /** The name that selects one of its rows. */
  public String nameOf(Row row) {
    return "sweep-" + name().toLowerCase(Locale.ROOT) + "-" + row.name();
  }

  /** Times the named rows here, and prints {@code row NAME NANOS...} for each. */
  public void run(List<String> names) throws Exception {
    PinnedMemoryPool.initialize(POOL_BYTES);
    for (Row row : rows()) {
      if (names.contains(row.name())) {
        List<Double> nanos = row.duel().run(row.size());
        String figures = nanos.stream().map(String::valueOf).collect(Collectors.joining(" "));
        System.out.println("row " + row.name() + " " + figures);
      }
    }
  }
}
