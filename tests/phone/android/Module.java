package org.pytorch.executorch;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.stream.LongStream;

/** Stands in for ExecuTorch's class. ptebuild's runner answers, and each input is left in a file. */
public final class Module {
    private final String runner, file;
    private int calls;

    public Module(String runner, String file) {
        this.runner = runner;
        this.file = file;
    }

    public EValue[] forward(EValue... inputs) {
        ByteBuffer call = ByteBuffer.allocate(1 << 22).order(ByteOrder.LITTLE_ENDIAN);
        call.putLong(1).putLong(3).putLong(7).put("forward".getBytes()).putLong(inputs.length);
        try {
            for (int at = 0; at < inputs.length; at++) {
                Tensor it = inputs[at].toTensor();
                call.putLong(it.dtype).putLong(it.shape.length);
                LongStream.of(it.shape).forEach(call::putLong);
                call.putLong(it.content.capacity()).put(it.content.array());
                Files.write(Paths.get("input-" + calls + "-" + at), it.content.array());
            }
            calls++;
            Files.write(Paths.get("calls"), call.array());
            if (new ProcessBuilder(runner, file, "calls", "answers").start().waitFor() != 0) {
                throw new IllegalStateException("the runner has refused the call");
            }
            return outputs(ByteBuffer.wrap(Files.readAllBytes(Paths.get("answers"))));
        } catch (IOException | InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    private static EValue[] outputs(ByteBuffer answer) {
        EValue[] outputs = new EValue[(int) answer.order(ByteOrder.LITTLE_ENDIAN).getLong()];
        for (int at = 0; at < outputs.length; at++) {
            int dtype = (int) answer.getLong();
            long[] layout = LongStream.generate(answer::getLong).limit(2 * answer.getLong()).toArray();
            Tensor it = new Tensor(dtype, layout, (int) answer.getLong());
            answer.get(it.content.array());
            outputs[at] = EValue.from(it);
        }
        return outputs;
    }
}
