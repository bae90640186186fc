package dev.pinion.memory;

/**
 * GPU memory that someone else owns and must keep for as long as it is used: the count is 0, and
 * closing does nothing. Any thread may use it. Using memory that the driver does not know is an
 * {@link IllegalArgumentException}.
 */
public class DeviceMemoryBufferView extends BaseDeviceMemoryBuffer {
  /** Creates a view of a range. */
  public DeviceMemoryBufferView(long address, long lengthInBytes) {
    super(address, lengthInBytes);
  }

  /** Always throws {@link UnsupportedOperationException}: create another view instead. */
  @Override
  public final DeviceMemoryBufferView slice(long offset, long len) {
    throw new UnsupportedOperationException("a view cannot be sliced");
  }
}
