import java.time.Duration

import scala.util.Using

import dev.pinion.memory.HostMemoryBuffer
import dev.pinion.ucx.{Context, Tag, TagMask}

/** Moves a buffer between two workers, with the core that the Spark artifact brings. */
object Consumer {
  def main(args: Array[String]): Unit = Using.Manager { use =>
    require(getClass.getResource("/dev/pinion/spark/PinionPlugin.class") != null)
    val context = use(Context.create())
    val sender = use(context.createWorker())
    val receiver = use(context.createWorker())
    val endpoint = use(sender.connect(receiver.address()))
    val out = use(HostMemoryBuffer.allocate(1 << 20))
    val in = use(HostMemoryBuffer.allocate(1 << 20))
    out.setLong(out.getLength - 8, 42)
    endpoint.tagSend(out, Tag.of(7))
    receiver.tagRecv(in, Tag.of(7), TagMask.FULL).await(Duration.ofSeconds(30))
    println(s"Scala received ${in.getLong(in.getLength - 8)}")
  }.get
}
