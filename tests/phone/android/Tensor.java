package org.pytorch.executorch;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** Stands in for ExecuTorch's class, with the methods that the kit calls. */
public final class Tensor {
    final int dtype;
    final long[] shape;
    final ByteBuffer content;

    Tensor(int dtype, long[] shape, int bytes) {
        this.dtype = dtype;
        this.shape = shape;
        content = ByteBuffer.allocate(bytes).order(ByteOrder.LITTLE_ENDIAN);
    }

    public static Tensor fromBlobUnsigned(byte[] values, long[] shape) {
        Tensor made = new Tensor(0, shape, values.length);
        made.content.duplicate().put(values);
        return made;
    }

    public static Tensor fromBlob(long[] values, long[] shape) {
        Tensor made = new Tensor(4, shape, 8 * values.length);
        made.content.asLongBuffer().put(values);
        return made;
    }

    public static Tensor fromBlob(float[] values, long[] shape) {
        Tensor made = new Tensor(6, shape, 4 * values.length);
        made.content.asFloatBuffer().put(values);
        return made;
    }

    public float[] getDataAsFloatArray() {
        float[] values = new float[content.capacity() / 4];
        content.asFloatBuffer().get(values);
        return values;
    }
}
