package dev.pinion.spark;

import dev.pinion.memory.HostMemoryBuffer;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Objects;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.shuffle.DownloadFile;
import org.apache.spark.network.shuffle.DownloadFileManager;
import org.apache.spark.network.shuffle.DownloadFileWritableChannel;
import org.apache.spark.network.util.TransportConf;
import org.jspecify.annotations.Nullable;
import org.slf4j.LoggerFactory;

/** Gathers one block after another from their parts. One thread at a time uses it. */
interface Sink {
  boolean usesDisk();

  /** Appends a range of a payload, which the caller still closes. */
  void add(HostMemoryBuffer payload, long offset, int length) throws IOException;

  /** Returns the block, for the caller to release, and starts the next. */
  ManagedBuffer finish() throws IOException;

  /** Frees an unfinished block. */
  void discard();

  /** Leaves the bytes where they arrived. */
  final class Memory implements Sink {
    private PooledBlock block = new PooledBlock();

    @Override
    public boolean usesDisk() {
      return false;
    }

    @Override
    public void add(HostMemoryBuffer payload, long offset, int length) {
      block.add(payload, offset, length);
    }

    @Override
    public ManagedBuffer finish() {
      PooledBlock finished = block;
      block = new PooledBlock();
      return finished;
    }

    @Override
    public void discard() {
      finish().release();
    }
  }

  /** Writes each block to one of the reader's files, as Spark asks for large requests. */
  final class Disk implements Sink {
    private final DownloadFileManager files;
    private final TransportConf conf;
    private @Nullable DownloadFile file;
    private @Nullable DownloadFileWritableChannel channel;

    Disk(DownloadFileManager files, TransportConf conf) {
      this.files = files;
      this.conf = conf;
    }

    @Override
    public boolean usesDisk() {
      return true;
    }

    @Override
    public void add(HostMemoryBuffer payload, long offset, int length) throws IOException {
      if (channel == null) {
        file = files.createTempFile(conf);
        channel = file.openForWriting();
      }
      for (ByteBuffer bytes = payload.asByteBuffer(offset, length); bytes.hasRemaining(); ) {
        channel.write(bytes);
      }
    }

    @Override
    public ManagedBuffer finish() throws IOException {
      ManagedBuffer block = Objects.requireNonNull(channel).closeAndRead();
      channel = null;
      if (files.registerTempFileToClean(file)) {
        file = null;
      }
      discard();
      return block;
    }

    @Override
    public void discard() {
      try {
        if (channel != null) {
          channel.close();
        }
      } catch (IOException e) {
        LoggerFactory.getLogger(Sink.class).warn("Cannot close an unwanted download", e);
      }
      if (file != null) {
        file.delete();
      }
      channel = null;
      file = null;
    }
  }
}
