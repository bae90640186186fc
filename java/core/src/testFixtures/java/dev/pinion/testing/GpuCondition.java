package dev.pinion.testing;

import org.junit.jupiter.api.extension.ConditionEvaluationResult;
import org.junit.jupiter.api.extension.ExecutionCondition;
import org.junit.jupiter.api.extension.ExtensionContext;

/** Decides {@link RequiresGpu}. */
final class GpuCondition implements ExecutionCondition {
  @Override
  public ConditionEvaluationResult evaluateExecutionCondition(ExtensionContext context) {
    if (hasGpu()) {
      return ConditionEvaluationResult.enabled("a GPU answers");
    }
    if ("1".equals(System.getenv("PINION_REQUIRE_GPU"))) {
      throw new AssertionError("PINION_REQUIRE_GPU=1, but no GPU answers");
    }
    return ConditionEvaluationResult.disabled("needs a GPU");
  }

  private static boolean hasGpu() {
    try {
      return (boolean)
          Class.forName("dev.pinion.memory.Cuda")
              .getMethod("isEnvCompatibleForTesting")
              .invoke(null);
    } catch (ReflectiveOperationException e) {
      throw new IllegalStateException(e);
    }
  }
}
