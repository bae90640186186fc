package dev.pinion.testing;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.regex.Pattern;
import org.junit.jupiter.api.extension.AfterAllCallback;
import org.junit.jupiter.api.extension.ExtensionContext;

/**
 * Fails the test class during which {@code -Xcheck:jni} warned. The JVM prints such warnings past
 * {@code System.out}, so they are read back from its {@code -XX:LogFile}.
 */
public final class JniWarnings implements AfterAllCallback {
  private static final String LOG_OPTION = "-XX:LogFile=";
  private static final Pattern WARNING =
      Pattern.compile(
          "WARNING in native method|WARNING: JNI|Warning: (Calling other JNI|SIG\\w+ handler)");

  private int checked;

  static void assertNone(String output) {
    assertFalse(WARNING.matcher(output).find(), () -> "-Xcheck:jni warned:\n" + output);
  }

  @Override
  public void afterAll(ExtensionContext context) throws IOException {
    for (String option : ManagementFactory.getRuntimeMXBean().getInputArguments()) {
      if (option.startsWith(LOG_OPTION)) {
        String name = option.substring(LOG_OPTION.length());
        Path log = Path.of(name.replace("%p", "pid" + ProcessHandle.current().pid()));
        String fresh = Files.readString(log, ISO_8859_1).substring(checked);
        checked += fresh.length();
        assertNone(fresh);
      }
    }
  }
}
