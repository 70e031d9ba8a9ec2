import static java.nio.charset.StandardCharsets.UTF_8;

import com.example.Chat;
import java.io.File;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.List;

/** Uses Chat as the lines of a file say, and notes each answer: App FILE.pte SCRIPT NOTES */
public class App {
    public static void main(String[] arguments) throws Exception {
        File pte = new File(arguments[0]);
        List<String> notes = new ArrayList<>();
        Chat chat = new Chat(pte, new File(Chat.TOKENIZER));
        for (String line : Files.readAllLines(Paths.get(arguments[1]), UTF_8)) {
            String verb = line.split(":", 2)[0], text = line.split(":", 2)[1];
            List<String> pieces = new ArrayList<>();
            Chat.Answer answer = null;
            try {
                switch (verb) {
                    case "ask": answer = chat.ask(text, pieces::add); break;
                    case "interrupt": answer = chat.ask(text, it -> !pieces.add(it)); break;
                    case "complete": answer = chat.complete(text, pieces::add); break;
                    case "reset": chat.reset(); break;
                    case "system": chat.reset(text); break;
                    case "temperature": chat.setTemperature(Double.parseDouble(text), 1); break;
                    case "close": chat.close(); break;
                    case "open": chat = new Chat(pte, new File(text)); break;
                    case "load": chat = new Chat(new File(text), new File(Chat.TOKENIZER)); break;
                    default: throw new Error(verb);
                }
            } catch (RuntimeException error) {
                notes.add(error.getClass().getSimpleName() + "\uE001" + error.getMessage());
            }
            if (answer != null) {
                notes.add(answer.ending + "\uE001" + answer.text);
                if (!String.join("", pieces).equals(answer.text)) {
                    throw new Error("The listener got " + pieces + " of " + answer.text);
                }
            }
        }
        chat.close();
        Files.write(Paths.get(arguments[2]), String.join("\uE000", notes).getBytes(UTF_8));
    }
}
