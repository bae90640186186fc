package dev.pinion.fabric;

import dev.pinion.internal.Bridge;
import org.jspecify.annotations.Nullable;

/** The native node. Calls on an open one are made under its loop's lock. */
final class NativeFabric {
  // What post does: one of the first four, with any of the last two.
  static final int SEND = 0;
  static final int RECEIVE = 1;
  static final int WRITE = 2;
  static final int READ = 3;
  static final int SIGNALED = 4;
  static final int INLINE = 8;

  static {
    Bridge.bind(NativeFabric.class);
  }

  private NativeFabric() {}

  static native String load(@Nullable String path);

  static native String[] usable();

  static native long open(
      String provider, String domain, int id, byte[] host, int port, int scope, boolean basic);

  static native long engine(long node);

  static native long[] describe(long node);

  static native void close(long node);

  static native void addMember(long node, int id, byte[] host, int port, int scope);

  static native void removeMember(long node, int id);

  static native long register(long node, long buffer, long offset, long length);

  static native long[] share(long node, long region);

  static native void closeRegion(long node, long region);

  static native long createLink(long node, int member, boolean server, int channel, long offer);

  static native int connect(long node, long link, long nanos);

  static native int closeLink(long node, long link, long nanos);

  static native void abortLink(long node, long link);

  static native int post(
      long node, long link, int how, long region, long offset, long length, long value, long key);
}
