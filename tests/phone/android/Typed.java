import android.graphics.Bitmap;
import java.io.File;
import java.io.FileInputStream;
import java.io.InputStream;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.Function;
import java.util.stream.Collectors;
import javax.imageio.ImageIO;
import org.pytorch.executorch.Module;

/** Prints a typed class's answers as JSON: Typed CLASS METHOD RUNNER FILE.pte INPUTS */
public class Typed {
    public static void main(String[] arguments) throws Exception {
        Class<?> kind = Class.forName("ptebuild." + arguments[0]);
        Module module = new Module(arguments[2], arguments[3]);
        Object model = kind.getConstructors()[0].getParameterCount() == 1
                ? kind.getConstructor(Module.class).newInstance(module)
                : kind.getConstructor(Module.class, Function.class).newInstance(module, tokenizer());
        String all = new String(Files.readAllBytes(Paths.get(arguments[4])), "UTF-8");
        for (String input : all.split("\uE000")) {
            Object[] given = input.endsWith(".png")
                    ? new Object[] {new Bitmap(ImageIO.read(new File(input)), Bitmap.Config.HARDWARE)}
                    : input.split("\uE001");
            Class<?>[] types = Arrays.stream(given).map(Object::getClass).toArray(Class<?>[]::new);
            Method method = kind.getMethod(arguments[1], types);
            System.out.println(json(method.invoke(model, given)));
        }
    }

    private static Object tokenizer() throws Exception {
        Class<?> kind = Class.forName("ptebuild.WordPieces");
        try (InputStream file = new FileInputStream("app/" + kind.getField("VOCABULARY").get(null))) {
            return kind.getConstructor(InputStream.class).newInstance(file);
        }
    }

    private static String json(Object value) throws Exception {
        if (value instanceof String) {
            return ((String) value).chars().mapToObj(it -> String.format("\\u%04x", it))
                    .collect(Collectors.joining("", "\"", "\""));
        }
        if (value instanceof Number || value instanceof float[]) {
            return value instanceof Number ? value.toString() : Arrays.toString((float[]) value);
        }
        List<String> parts = new ArrayList<>();
        if (value instanceof List) {
            for (Object it : (List<?>) value) {
                parts.add(json(it));
            }
            return parts.toString();
        }
        for (Field field : value.getClass().getFields()) {
            parts.add(json(field.getName()) + ": " + json(field.get(value)));
        }
        return "{" + String.join(", ", parts) + "}";
    }
}
