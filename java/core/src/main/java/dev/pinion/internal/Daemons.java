package dev.pinion.internal;

/** Makes Pinion's threads, which never keep the JVM alive. Internal; any thread may use it. */
public final class Daemons {
  private Daemons() {}

  /** Starts a daemon thread that inherits no thread-local values. */
  public static Thread start(String name, Runnable body) {
    Thread thread = new Thread(null, body, name, 0, false);
    thread.setDaemon(true);
    thread.setContextClassLoader(Daemons.class.getClassLoader());
    thread.start();
    return thread;
  }

  /** Runs a task when the JVM exits, unless it is exiting already. Returns the hook. */
  public static Thread onExit(String name, Runnable task) {
    Thread hook = new Thread(null, task, name, 0, false);
    try {
      Runtime.getRuntime().addShutdownHook(hook);
    } catch (IllegalStateException exiting) {
      // Pinion is first used from another shutdown hook.
    }
    return hook;
  }
}
