package dev.pinion.testing;

import dev.pinion.memory.Cuda;
import org.junit.jupiter.api.extension.ConditionEvaluationResult;
import org.junit.jupiter.api.extension.ExecutionCondition;
import org.junit.jupiter.api.extension.ExtensionContext;

/** Decides {@link RequiresGpu}. */
final class GpuCondition implements ExecutionCondition {
  @Override
  public ConditionEvaluationResult evaluateExecutionCondition(ExtensionContext context) {
    if (Cuda.isEnvCompatibleForTesting()) {
      return ConditionEvaluationResult.enabled("a GPU answers");
    }
    if ("1".equals(System.getenv("PINION_REQUIRE_GPU"))) {
      throw new AssertionError("PINION_REQUIRE_GPU=1, but no GPU answers");
    }
    return ConditionEvaluationResult.disabled("needs a GPU");
  }
}
