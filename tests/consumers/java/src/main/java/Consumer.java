import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.Tag;
import dev.pinion.ucx.TagMask;
import dev.pinion.ucx.Worker;
import java.time.Duration;

/** Moves a buffer between two workers. */
public final class Consumer {
  private Consumer() {}

  public static void main(String[] args) {
    try (Context context = Context.create();
        Worker sender = context.createWorker();
        Worker receiver = context.createWorker();
        Endpoint endpoint = sender.connect(receiver.address());
        HostMemoryBuffer out = HostMemoryBuffer.allocate(1 << 20);
        HostMemoryBuffer in = HostMemoryBuffer.allocate(1 << 20)) {
      out.setLong(out.getLength() - 8, 42);
      endpoint.tagSend(out, Tag.of(7));
      receiver.tagRecv(in, Tag.of(7), TagMask.FULL).await(Duration.ofSeconds(30));
      System.out.println("Java received " + in.getLong(in.getLength() - 8));
    }
  }
}
