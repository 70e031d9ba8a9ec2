package org.pytorch.executorch;

/** Stands in for ExecuTorch's class, with the methods that the kit calls. */
public final class EValue {
    private final Tensor tensor;

    private EValue(Tensor tensor) { this.tensor = tensor; }
    public static EValue from(Tensor tensor) { return new EValue(tensor); }
    public Tensor toTensor() { return tensor; }
}
