package dev.pinion.tools;

/** One thing that the doctor looked at. {@code advice} is empty if all is well. */
record Finding(String subject, String state, String advice) {
  static Finding fine(String subject, String state) {
    return new Finding(subject, state, "");
  }

  void print() {
    System.out.printf("%-4s %-16s %s%n", advice.isEmpty() ? "ok" : "!!", subject, Text.line(state));
    if (!advice.isEmpty()) {
      System.out.printf("%-21s %s%n", "", advice);
    }
  }
}
