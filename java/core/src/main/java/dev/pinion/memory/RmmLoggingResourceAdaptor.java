package dev.pinion.memory;

/**
 * Logs each allocation, failure and free as CSV: {@code Thread,Time,Action,Pointer,Size,Stream}.
 * Ownership, threads and failures are as for {@link RmmWrappingDeviceMemoryResource}.
 *
 * @param <C> the wrapped resource's type
 */
public class RmmLoggingResourceAdaptor<C extends RmmDeviceMemoryResource>
    extends RmmWrappingDeviceMemoryResource<C> {
  /**
   * Starts a log; without {@code autoFlush}, lines are complete only after closing.
   *
   * @throws CudfException if the file cannot be written
   */
  public RmmLoggingResourceAdaptor(C wrapped, Rmm.LogConf conf, boolean autoFlush) {
    super(
        wrapped, NativeResources.newLogger(handleOf(wrapped), conf.path, conf.toError, autoFlush));
  }

  @Override
  String describe() {
    return "LOG(" + wrapped + ")";
  }
}
