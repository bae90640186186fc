package dev.pinion.tools;

/** Shows how much is sent: as a bar on a terminal, and else as a line for each quarter. */
final class Progress {
  private static final int WIDTH = 40;

  private final boolean terminal = System.console() != null;
  private final long total;
  private long quartersShown;

  /** A total of 0 means that it is not known. */
  Progress(long total) {
    this.total = total;
  }

  void update(long sent) {
    int filled = total == 0 ? 0 : (int) (WIDTH * Math.min(sent, total) / total);
    int quarters = 4 * filled / WIDTH;
    String line =
        "%-11s [%s%s] %-10s"
            .formatted(
                "Progress", "#".repeat(filled), ".".repeat(WIDTH - filled), Text.bytes(sent));
    if (terminal) {
      System.out.print("\r" + line);
    } else if (quarters > quartersShown) {
      quartersShown = quarters;
      System.out.println(line.stripTrailing());
    }
  }

  void finish() {
    if (terminal) {
      System.out.println();
    }
  }
}
