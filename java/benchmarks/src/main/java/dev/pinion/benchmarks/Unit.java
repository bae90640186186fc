package dev.pinion.benchmarks;

import java.math.BigDecimal;
import java.math.MathContext;
import java.util.function.DoubleUnaryOperator;

/** How a sample is shown. Every sample is a cost, mostly nanoseconds per operation. */
record Unit(String symbol, DoubleUnaryOperator convert) {
  static final Unit NANOS = new Unit("ns", nanos -> nanos);
  static final Unit MICROS = new Unit("us", nanos -> nanos / 1e3);
  static final Unit MILLIS = new Unit("ms", nanos -> nanos / 1e6);
  static final Unit RATE = new Unit("M/s", nanos -> 1e3 / nanos);
  static final Unit BYTES = new Unit("B", bytes -> bytes);
  static final Unit PERCENT = new Unit("%", percent -> percent);

  /** The unit that suits a time of this size. */
  static Unit time(double nanos) {
    return nanos < 1e3 ? NANOS : nanos < 1e6 ? MICROS : MILLIS;
  }

  static Unit bandwidth(long bytesPerOperation) {
    return new Unit("GB/s", nanos -> bytesPerOperation / nanos);
  }

  String show(double sample) {
    return round(convert.applyAsDouble(sample)) + " " + symbol;
  }

  /** Rounds to three significant digits. */
  static String round(double value) {
    return BigDecimal.valueOf(value).round(new MathContext(3)).stripTrailingZeros().toPlainString();
  }
}
