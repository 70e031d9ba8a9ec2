// Written by `ptebuild android`. The native library looks for this class in this package.
package ptebuild;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.File;
import java.util.HashSet;
import java.util.Objects;
import java.util.Set;

/** A language model's .pte file of either backend, and its tokenizer. */
public final class LanguageModel implements AutoCloseable {
    // QNN would give both copies of a file the same delegates, and free them with the first.
    private static final Set<File> OPEN = new HashSet<>();

    static {
        System.loadLibrary("ptebuild_chat");
    }

    private final File file;
    private long handle;

    /** Throws IllegalStateException if a file does not load. */
    public LanguageModel(File pte, File tokenizer) {
        file = pte.getAbsoluteFile();
        for (File each : new File[] {pte, tokenizer}) {
            if (!each.isFile()) {
                throw new IllegalStateException("There is no file " + each + ".");
            }
        }
        synchronized (OPEN) {
            if (OPEN.contains(file)) {
                throw new IllegalStateException(file + " is open already. Close it first.");
            }
            handle = load(file.getPath().getBytes(UTF_8), tokenizer.getPath().getBytes(UTF_8));
            OPEN.add(file);
        }
    }

    /** The most tokens that the model holds. */
    public synchronized int context() {
        return contextOf(handle());
    }

    /** Adds no token to those of the text. */
    public synchronized int[] encode(String text) {
        return tokensOf(handle(), text.getBytes(UTF_8));
    }

    /** The token as the vocabulary spells it. */
    public synchronized String piece(int token) {
        return new String(pieceOf(handle(), token), UTF_8);
    }

    /** Forgets all from `start` on, reads the tokens there, and scores the next one. */
    public synchronized float[] read(int[] tokens, int start) {
        return scoresAfter(handle(), Objects.requireNonNull(tokens), start);
    }

    @Override
    public synchronized void close() {
        synchronized (OPEN) {
            if (handle != 0) {
                free(handle);
                handle = 0;
                OPEN.remove(file);
            }
        }
    }

    private long handle() {
        if (handle == 0) {
            throw new IllegalStateException("The model is closed.");
        }
        return handle;
    }

    private static native long load(byte[] file, byte[] tokenizer);

    private static native void free(long handle);

    private static native int contextOf(long handle);

    private static native int[] tokensOf(long handle, byte[] text);

    private static native byte[] pieceOf(long handle, int token);

    private static native float[] scoresAfter(long handle, int[] tokens, int start);
}
