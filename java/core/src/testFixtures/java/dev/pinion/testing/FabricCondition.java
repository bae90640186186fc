package dev.pinion.testing;

import dev.pinion.fabric.FabricException;
import dev.pinion.fabric.Libfabric;
import org.junit.jupiter.api.extension.ConditionEvaluationResult;
import org.junit.jupiter.api.extension.ExecutionCondition;
import org.junit.jupiter.api.extension.ExtensionContext;

/** Decides {@link RequiresFabric}. */
final class FabricCondition implements ExecutionCondition {
  @Override
  public ConditionEvaluationResult evaluateExecutionCondition(ExtensionContext context) {
    try {
      return ConditionEvaluationResult.enabled("libfabric " + Libfabric.version());
    } catch (FabricException e) {
      if (Boolean.getBoolean("pinion.test.requireFabric")) {
        throw e;
      }
      return ConditionEvaluationResult.disabled("needs libfabric");
    }
  }
}
