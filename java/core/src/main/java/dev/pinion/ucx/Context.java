package dev.pinion.ucx;

import dev.pinion.memory.MemoryBuffer;
import java.io.UncheckedIOException;
import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.net.Inet6Address;
import java.net.InetAddress;
import java.net.NetworkInterface;
import java.net.SocketException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.EnumSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.LongFunction;

/**
 * UCX's settings and transports, from which workers and memory handles are made.
 *
 * <p>By default a context reaches this host only, through shared memory, CUDA and loopback. UCX
 * authenticates nobody, so open only networks whose every host you trust: see {@link
 * Builder#network}.
 *
 * <p>The caller closes it; its workers and memory handles keep working until they are closed too.
 * Any thread may use it. Failures are {@link UcxException}s, and use after {@link #close} is an
 * {@link IllegalStateException}.
 */
public final class Context implements AutoCloseable {
  private final long handle;
  private final Set<Feature> features;
  private final Cleaner.Cleanable cleanable;

  private Context(long handle, Set<Feature> features) {
    this.handle = handle;
    this.features = Collections.unmodifiableSet(EnumSet.copyOf(features));
    cleanable = NativeUcx.CLEANER.register(this, () -> NativeUcx.closeContext(handle));
  }

  /** Makes a context with the default settings. */
  public static Context create() {
    return builder().build();
  }

  /** Starts to describe a context. */
  public static Builder builder() {
    return new Builder();
  }

  /** Makes a worker with a progress thread. */
  public Worker createWorker() {
    return workerBuilder().build();
  }

  /** Makes a worker that is driven in the given way. */
  public Worker createWorker(ProgressMode mode) {
    return workerBuilder().progressMode(mode).build();
  }

  /** Starts to describe a worker. */
  public Worker.Builder workerBuilder() {
    return new Worker.Builder(this);
  }

  /**
   * Opens a buffer to peers' puts and gets. The handle holds its memory, so the buffer may be
   * closed first. For a device buffer this waits for the work queued on its stream.
   */
  public MemoryHandle register(MemoryBuffer buffer) {
    return call(context -> MemoryHandle.register(context, buffer));
  }

  /**
   * Has UCX allocate host memory for peers' puts and gets. A peer on this host maps it, and reaches
   * it without this side's progress.
   */
  public MemoryHandle allocate(long size) {
    return call(context -> MemoryHandle.allocate(context, size));
  }

  /** Returns the protocol settings in force, and the transport settings that were made here. */
  public Map<String, String> config() {
    String[] entries = call(NativeUcx::config);
    Map<String, String> config = new TreeMap<>();
    for (int i = 0; i < entries.length; i += 2) {
      config.put(entries[i], entries[i + 1]);
    }
    return Collections.unmodifiableMap(config);
  }

  /** Returns what this context can do. */
  public Set<Feature> features() {
    return features;
  }

  /** Returns the transports that it can use, such as {@code sysv} and {@code tcp}. */
  public List<String> transports() {
    return List.of(call(NativeUcx::transports));
  }

  /** Returns whether it can move device memory, which takes a GPU and a UCX with CUDA support. */
  public boolean hasCudaSupport() {
    return call(NativeUcx::hasCuda);
  }

  /** Returns UCX's description of its memory domains and devices. */
  public String info() {
    return call(NativeUcx::info);
  }

  int registeredPools() {
    return call(NativeUcx::registeredPools);
  }

  <T> T call(LongFunction<T> body) {
    try {
      return body.apply(handle);
    } finally {
      Reference.reachabilityFence(this);
    }
  }

  /** Gives up the caller's claim. Closing again does nothing. */
  @Override
  public void close() {
    cleanable.clean();
  }

  @Override
  public String toString() {
    return "Context" + features;
  }

  /**
   * The settings of a new {@link Context}, for use by one thread. It holds nothing to close. A
   * setting that UCX rejects is a {@link UcxException} from {@link #build}.
   */
  public static final class Builder {
    private final List<String> keys = new ArrayList<>();
    private final List<String> values = new ArrayList<>();
    private final Set<String> interfaces = new LinkedHashSet<>();
    private Set<Feature> features = EnumSet.complementOf(EnumSet.of(Feature.AMO32, Feature.AMO64));
    private boolean ipv6;

    private Builder() {}

    /**
     * Sets one of UCX's settings, such as {@code TLS}, over the environment and over Pinion's
     * defaults. {@link #build} throws if UCX rejects it.
     */
    public Builder config(String key, String value) {
      Objects.requireNonNull(value, "value");
      keys.add(Objects.requireNonNull(key, "key"));
      values.add(value);
      return this;
    }

    /** Sets several of UCX's settings. */
    public Builder config(Map<String, String> settings) {
      settings.forEach(this::config);
      return this;
    }

    /**
     * Opens the network of the interface that has {@code address}, with the RDMA device behind it,
     * and no other. Call it again to open more. The context speaks the address's IP version, which
     * by default is 4.
     *
     * @throws IllegalArgumentException if no interface has the address
     */
    public Builder network(InetAddress address) {
      if (!interfaces.isEmpty() && ipv6 != address instanceof Inet6Address) {
        throw new IllegalArgumentException("one context cannot use both IPv4 and IPv6");
      }
      try {
        NetworkInterface owner = NetworkInterface.getByInetAddress(address);
        if (owner == null && !address.isLoopbackAddress()) {
          throw new IllegalArgumentException(
              "no network interface of this host has the address " + address.getHostAddress());
        }
        interfaces.add(owner == null ? "lo" : owner.getName());
      } catch (SocketException e) {
        throw new UncheckedIOException("cannot list the network interfaces", e);
      }
      ipv6 = address instanceof Inet6Address;
      return this;
    }

    /** Replaces the default features, which are all but the atomics. */
    public Builder features(Feature first, Feature... rest) {
      features = EnumSet.of(first, rest);
      features.add(Feature.WAKEUP);
      return this;
    }

    /** Makes the context, loading UCX if need be. */
    public Context build() {
      Ucx.library();
      int bits = 0;
      for (Feature feature : features) {
        bits |= feature.bit;
      }
      String[] none = {};
      long handle =
          NativeUcx.createContext(
              keys.toArray(none), values.toArray(none), interfaces.toArray(none), ipv6, bits);
      return new Context(handle, features);
    }
  }
}
