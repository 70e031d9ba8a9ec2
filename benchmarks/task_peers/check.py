"""A file in plain `executorch.runtime` against its original, on inputs that no build has seen.

    python check.py CASE ORIGINAL FILE FRESH MOST

FRESH is a folder of photos or of clips. This shares no code with ptebuild.
"""

import json
import sys
from difflib import SequenceMatcher
from pathlib import Path

import executorch.extension.llm.custom_ops.custom_ops
import executorch.kernels.quantized  # noqa: F401
import torch
from executorch.runtime import Runtime
from PIL import Image
from torchvision.ops import batched_nms, box_convert, box_iou
from torchvision.transforms.functional import to_tensor

FACTS = [
    ("Where did Frida Kahlo live?", "Frida Kahlo lived in Coyoacán, now a part of Mexico City."),
    ("Who founded IKEA?", "Ingvar Kamprad founded IKEA in Sweden when he was seventeen."),
    ("Which sea lies north of Poland?", "Poland borders Germany, and the Baltic Sea to the north."),
    (
        "When did Columbus reach the Bahamas?",
        "Sailing for Spain, Columbus reached the Bahamas in 1492.",
    ),
    ("What did James Watt improve?", "In Glasgow, James Watt improved the steam engine."),
    ("Where is the European Central Bank?", "The European Central Bank has its seat in Frankfurt."),
    (
        "Who wrote Things Fall Apart?",
        "Chinua Achebe of Nigeria wrote Things Fall Apart in English.",
    ),
    ("What does Samsung sell?", "Samsung is based in South Korea, and sells phones and chips."),
    (
        "Which river runs through Budapest?",
        "The Danube runs through Vienna and then through Budapest.",
    ),
    (
        "How many plays by Sophocles survive?",
        "Only seven plays survive of those that Sophocles wrote for Athens.",
    ),
    ("Who led the Salt March?", "Gandhi led the Salt March across Gujarat against a British tax."),
    ("Where did Bach work last?", "Johann Sebastian Bach spent his last decades in Leipzig."),
]


def loaded(kind, folder):
    import transformers

    return getattr(transformers, f"Auto{kind}").from_pretrained(folder)


class Beside:
    def __init__(self, original, file, fresh, most):
        self.original, self.assets = original, Path(file).with_name("assets")
        self.facts, self.files = FACTS[: int(most)], sorted(Path(fresh).glob("*.*"))[: int(most)]
        self.program = Runtime.get().load_program(file)
        self.methods = {it: self.program.load_method(it) for it in self.program.method_names}

    def shape(self, method="forward"):
        return self.methods[method].metadata.input_tensor_meta(0).sizes()

    def both(self, model, *texts):
        """The original gets no padding."""
        tokenizer = loaded("Tokenizer", self.assets)
        padded = tokenizer(
            *texts, padding="max_length", max_length=self.shape()[1], return_tensors="pt"
        )
        names = ("input_ids", "attention_mask", "token_type_ids")
        inputs = [padded[it] for it in names[: self.methods["forward"].metadata.num_inputs()]]
        wanted = model(**loaded("Tokenizer", self.original)(*texts, return_tensors="pt")).to_tuple()
        got = self.methods["forward"].execute(inputs)
        return wanted, [it[:, : own.shape[1]] for it, own in zip(got, wanted, strict=True)]

    def tagger(self):
        model = loaded("ModelForTokenClassification", self.original)
        each = [self.both(model, text) for _, text in self.facts]
        same = torch.cat([wanted[0].argmax(-1)[0] == got[0].argmax(-1)[0] for wanted, got in each])
        return f"{int(same.sum())} of {len(same)} tokens have the same tag"

    def reranker(self):
        model, best, same, gap = loaded("ModelForSequenceClassification", self.original), 0, 0, 0
        for number, (question, _) in enumerate(self.facts):
            each = [self.both(model, question, FACTS[number - it][1]) for it in range(3)]
            wanted, got = torch.tensor([[float(it[0]) for it in pair] for pair in each]).T
            same += torch.equal(wanted.argsort(), got.argsort())
            gap = max(gap, float((wanted - got).abs().max()))
            best += bool(wanted.argmax() == got.argmax())
        return (
            f"{best} of {len(self.facts)} queries have the same best of three passages, and {same} "
            f"the same order; no score is off by more than {gap:.2f}"
        )

    def reader(self):
        model = loaded("ModelForQuestionAnswering", self.original)
        spans = [
            [[int(it.argmax()) for it in side] for side in self.both(model, *fact)]
            for fact in self.facts
        ]
        return f"{sum(wanted == got for wanted, got in spans)} of {len(spans)} answers are the same"

    def t5(self):
        model, same = loaded("ModelForSeq2SeqLM", self.original), 0
        tokenizer = loaded("Tokenizer", self.assets)
        for text in (f"translate English to German: {it}" for _, it in self.facts):
            wanted = model.generate(**tokenizer(text, return_tensors="pt"), max_new_tokens=60)[0]
            padded = tokenizer(
                text, padding="max_length", max_length=self.shape("encode")[1], return_tensors="pt"
            )
            read, got = (
                self.methods["encode"].execute([padded.input_ids, padded.attention_mask]),
                [0],
            )
            while got[-1] != tokenizer.eos_token_id and len(got) <= 60:
                step = [torch.tensor([got[-1:]]), torch.tensor([len(got) - 1]), *read]
                got.append(int(self.methods["decode"].execute(step)[0].argmax()))
            same += got == wanted.tolist()
        return f"{same} of {len(self.facts)} translations are the same"

    def ctc(self):
        import soundfile

        model, processor = loaded("ModelForCTC", self.original), loaded("Processor", self.assets)
        same = total = 0
        for file in self.files:
            sound, rate = soundfile.read(file)
            values = processor(sound, sampling_rate=rate, return_tensors="pt").input_values
            sides = model(values).logits, self.methods["forward"].execute([values])[0]
            wanted, got = (processor.decode(it[0].argmax(-1)).split() for it in sides)
            same += sum(it.size for it in SequenceMatcher(None, wanted, got).get_matching_blocks())
            total += len(wanted)
        return f"{same} of {total} words are the same"

    def detr(self):
        model, processor = (
            loaded("ModelForObjectDetection", self.original),
            loaded("ImageProcessor", self.assets),
        )
        size, pairs = dict(zip(("height", "width"), self.shape()[2:], strict=True)), []
        for file in self.files:
            pixels = processor(
                Image.open(file).convert("RGB"), size=size, return_tensors="pt"
            ).pixel_values
            wanted, (logits, boxes) = (
                model(pixels),
                self.methods["forward"].execute([pixels.contiguous()]),
            )
            sides = wanted, type(wanted)(logits=logits, pred_boxes=boxes)
            found = (processor.post_process_object_detection(it, 0.25)[0] for it in sides)
            pairs.append([(it["boxes"], it["scores"], it["labels"]) for it in found])
        return kept(pairs)

    def yolo(self):
        from safetensors.torch import load_file
        from yolo import Yolo, picture

        def found(output):
            boxes, (scores, classes) = (
                box_convert(output[0, :4].T, "cxcywh", "xyxy"),
                output[0, 4:].max(0),
            )
            best = batched_nms(boxes, scores, classes, 0.45)
            return [it[best[scores[best] > 0.25]] for it in (boxes, scores, classes)]

        (model := Yolo().eval()).load_state_dict(load_file(self.original))
        each = (
            to_tensor(picture(f"fresh {it}")[0])[None].contiguous() for it in range(len(self.files))
        )
        return kept(
            [[found(model(it)), found(self.methods["forward"].execute([it])[0])] for it in each]
        )


def kept(pairs):
    def matched(one, other):
        """Each detection above 0.5 needs one above 0.25 of its class, with an IoU of 0.5."""
        is_alike = (box_iou(one[0], other[0]) >= 0.5) & (one[2][:, None] == other[2])
        return is_alike.any(1)[one[1] >= 0.5]

    own, files = (torch.cat([matched(*it[::step]) for it in pairs]) for step in (1, -1))
    return (
        f"on {len(pairs)} photos, {int(own.sum())} of {len(own)} detections are kept, and "
        f"{int((~files).sum())} are new"
    )


if __name__ == "__main__":
    with torch.no_grad():
        print("\n" + json.dumps(getattr(Beside(*sys.argv[2:]), sys.argv[1])()))
