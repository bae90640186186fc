package dev.pinion.spark;

import com.sun.management.UnixOperatingSystemMXBean;
import java.io.EOFException;
import java.io.File;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Predicate;
import java.util.function.Supplier;
import org.apache.spark.shuffle.IndexShuffleBlockResolver;
import org.slf4j.LoggerFactory;
import scala.Option;

/**
 * Finds blocks in the files of Spark's sort shuffle. Opening two files costs more than reading a
 * small block, so the latest outputs stay open; Spark never changes one that it has committed. Any
 * thread may use it, but none that gets interrupted, which would close a shared channel.
 */
final class MapOutputs implements AutoCloseable {
  private final Supplier<IndexShuffleBlockResolver> resolver;
  private final Map<Key, Output> open = new LinkedHashMap<>(16, 0.75f, true);
  private long capacity;

  /** Counts calls of {@link #evict}, so that an output opened during one is not kept. */
  private long evictions;

  private record Key(int shuffle, long map) {}

  /** A block's bytes, whose file stays open until this is closed. */
  record Segment(Output output, long position, long size) implements AutoCloseable {
    void read(long offset, ByteBuffer into) throws IOException {
      readFully(output.data, position + offset, into);
    }

    @Override
    public void close() {
      output.release();
    }
  }

  private static final class Output {
    final AtomicInteger users = new AtomicInteger(1);
    final File file;
    final FileChannel index;
    final FileChannel data;

    Output(File indexFile, File dataFile) throws IOException {
      file = dataFile;
      index = FileChannel.open(indexFile.toPath());
      try {
        data = FileChannel.open(dataFile.toPath());
      } catch (IOException e) {
        index.close();
        throw e;
      }
    }

    void release() {
      if (users.decrementAndGet() == 0) {
        try (index) {
          data.close();
        } catch (IOException e) {
          LoggerFactory.getLogger(MapOutputs.class).warn("Cannot close {}", file, e);
        }
      }
    }
  }

  MapOutputs(Supplier<IndexShuffleBlockResolver> resolver) {
    this.resolver = resolver;
    var system = (UnixOperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
    // Each takes two descriptors, so this is an eighth of the process's.
    capacity = Math.min(2048, system.getMaxFileDescriptorCount() / 16);
  }

  /** The index file is the big-endian start of each partition, and then the end of the last. */
  Segment locate(Block block) throws IOException {
    if (block.start() < 0 || block.end() <= block.start()) {
      throw new IOException(block + " has no partitions");
    }
    Output output = acquire(new Key(block.shuffle(), block.map()));
    try {
      boolean single = block.end() - block.start() == 1;
      ByteBuffer bounds = ByteBuffer.allocate(2 * Long.BYTES).limit(single ? 16 : 8);
      readFully(output.index, (long) Long.BYTES * block.start(), bounds);
      readFully(output.index, (long) Long.BYTES * block.end(), bounds.limit(16));
      long start = bounds.getLong(0);
      long end = bounds.getLong(Long.BYTES);
      if (start < 0 || end < start) {
        throw new IOException("the index of " + block + " is corrupt");
      }
      return new Segment(output, start, end - start);
    } catch (IOException | RuntimeException e) {
      output.release();
      throw e;
    }
  }

  private Output acquire(Key key) throws IOException {
    long evictionsBefore;
    synchronized (this) {
      Output known = open.get(key);
      if (known != null) {
        known.users.incrementAndGet();
        return known;
      }
      evictionsBefore = evictions;
    }
    IndexShuffleBlockResolver files = resolver.get();
    Output output =
        new Output(
            files.getIndexFile(key.shuffle, key.map, Option.empty()),
            files.getDataFile(key.shuffle, key.map, Option.empty()));
    synchronized (this) {
      if (evictions == evictionsBefore && open.putIfAbsent(key, output) == null) {
        output.users.incrementAndGet();
        if (open.size() > capacity) {
          Iterator<Output> oldest = open.values().iterator();
          oldest.next().release();
          oldest.remove();
        }
      }
    }
    return output;
  }

  private static void readFully(FileChannel file, long position, ByteBuffer into)
      throws IOException {
    for (long at = position; into.hasRemaining(); ) {
      int read = file.read(into, at);
      if (read < 0) {
        throw new EOFException("a shuffle file ends before byte " + at);
      }
      at += read;
    }
  }

  /** Closes a shuffle's files, so that deleting them frees their space. */
  void forget(int shuffle) {
    evict(key -> key.shuffle == shuffle);
  }

  private synchronized void evict(Predicate<Key> chosen) {
    evictions++;
    for (var entries = open.entrySet().iterator(); entries.hasNext(); ) {
      Map.Entry<Key, Output> entry = entries.next();
      if (chosen.test(entry.getKey())) {
        entry.getValue().release();
        entries.remove();
      }
    }
  }

  @Override
  public synchronized void close() {
    capacity = 0;
    evict(key -> true);
  }
}
