"""The tasks' modules and assets against transformers' own models, on unpadded input."""

import shutil
from types import SimpleNamespace

import pytest
import torch
import transformers as hub
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

from tests.worker.data_helpers import put_images
from tests.worker.hub_models import SIZES, save_bert_vocabulary, write_json
from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.data.class_folders import ClassFolders
from toolchain.worker.data.hub_images import HubImages
from toolchain.worker.data.text import Text
from toolchain.worker.metrics.words import words_of
from toolchain.worker.models.assets import assets_of
from toolchain.worker.tasks import feature_extraction, image_feature_extraction
from toolchain.worker.tasks.automatic_speech_recognition import _language_and_task

IDS = torch.tensor([[2, 6, 7, 8, 3]])  # of "w1 w2 w3"
BERT_WORDS = {"tokenizer_class": "BertTokenizer"}
PICTURES = SIZES | {"image_size": 8, "patch_size": 4}


@pytest.fixture
def folder(tmp_path):
    torch.manual_seed(0)
    (tmp_path / "net").mkdir()
    return tmp_path / "net"


def saved(model, folder, **tokenizer):
    model.eval().save_pretrained(folder)
    save_bert_vocabulary(folder, **BERT_WORDS | tokenizer)
    return model


def with_modules(folder, pooling, *more):
    kinds = {"": "Transformer", "1_Pooling": "Pooling"} | {f"2_{it}": it for it in more}
    write_json(
        folder, "modules.json", [{"path": at, "type": f"st.{it}"} for at, it in kinds.items()]
    )
    write_json(folder, "1_Pooling/config.json", pooling)


def embedded(folder, text="w1 w2 w3"):
    (folder.parent / "a.txt").write_text(text)
    task = "feature-extraction"
    data = Text(folder.parent, repository=folder, task=task, tokens=10, glob="a.txt")
    return feature_extraction.build(folder).eval()(*data[0][0])["embedding"], data.app_preprocessing


@pytest.mark.parametrize("side", ["left", "right"])
def test_each_pooling_ignores_the_padding(folder, side):
    states = saved(hub.BertModel(hub.BertConfig(**SIZES)), folder, padding_side=side)(IDS)[0]
    modes = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
    with_modules(folder, {"pooling_mode": modes})
    weighted = torch.arange(1.0, 6) @ states / 15
    wanted = [states[:, 0], states.amax(1), states.mean(1), states.sum(1) / 5**0.5, weighted]
    torch.testing.assert_close(embedded(folder)[0], torch.cat([*wanted, states[:, -1]], 1))


def test_a_causal_model_is_pooled_by_its_last_token(folder):
    model = saved(hub.LlamaForCausalLM(hub.LlamaConfig(**SIZES)), folder)
    torch.testing.assert_close(embedded(folder)[0], model.model(IDS)[0][:, -1])


@pytest.mark.parametrize("kind", ["T5EncoderModel", "T5ForConditionalGeneration"])
def test_t5_embeds_with_its_encoder(folder, kind):
    config = hub.T5Config(vocab_size=20, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    model = saved(getattr(hub, kind)(config), folder)
    torch.testing.assert_close(embedded(folder)[0], model.encoder(IDS)[0].mean(1))


@pytest.mark.parametrize("size", [16, 4])
def test_a_dense_layer_keeps_its_residual(folder, size):
    mean = saved(hub.BertModel(hub.BertConfig(**SIZES)), folder)(IDS)[0].mean(1)
    with_modules(folder, {"pooling_mode_mean_tokens": True}, "Dense")
    stated = {"in_features": 16, "out_features": size, "bias": False, "use_residual": True}
    write_json(folder, "2_Dense/config.json", stated)
    weights = {"linear.weight": torch.randn(size, 16)}
    weights |= {"residual.weight": torch.randn(size, 16)} if size != 16 else {}
    save_file(weights, folder / "2_Dense/model.safetensors")
    residual = mean @ weights.get("residual.weight", torch.eye(16)).T
    wanted = (mean @ weights["linear.weight"].T).tanh() + residual
    torch.testing.assert_close(embedded(folder)[0], wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("include_prompt", "start"), [(True, 0), (False, 2)])
def test_the_prompt_the_case_and_the_length_are_the_repositorys(folder, include_prompt, start):
    states = saved(hub.BertModel(hub.BertConfig(**SIZES)), folder)(IDS)[0]
    with_modules(folder, {"pooling_mode": "mean", "include_prompt": include_prompt})
    whole = {"prompts": {"query": "W1 "}, "default_prompt_name": "query", "truncate_dim": 6}
    write_json(folder, "config_sentence_transformers.json", whole)
    write_json(folder, "sentence_bert_config.json", {"max_seq_length": 5, "do_lower_case": True})
    vector, stated = embedded(folder, "W2 w3 w4 w5")
    torch.testing.assert_close(vector, states[:, start:, :6].mean(1))
    assert (stated["prompt"], stated["lower_case"], stated["truncate_to"]) == ("W1 ", True, 5)


def test_clip_embeds_both_kinds_into_its_shared_space(folder, tmp_path):
    text = SIZES | {"bos_token_id": 2, "eos_token_id": 3, "pad_token_id": 0}
    config = hub.CLIPConfig(text_config=text, vision_config=PICTURES, projection_dim=6)
    pixels = torch.randn(1, 3, 8, 8)
    wanted = saved(hub.CLIPModel(config), folder)(input_ids=IDS, pixel_values=pixels)
    picture = image_feature_extraction.build(folder)(pixels)["embedding"]
    torch.testing.assert_close(picture / picture.norm(), wanted.image_embeds)
    torch.testing.assert_close((it := embedded(folder)[0]) / it.norm(), wanted.text_embeds)
    half = hub.CLIPVisionModelWithProjection(hub.CLIPVisionConfig(**PICTURES, projection_dim=6))
    wanted = saved(half, tmp_path / "half")(pixels).image_embeds
    got = image_feature_extraction.build(tmp_path / "half")(pixels)["embedding"]
    torch.testing.assert_close(got, wanted)


def copied_assets(folder):
    (assets := folder.parent / "assets").mkdir()
    for file in assets_of(folder):
        shutil.copy(file, assets)
    return assets


def test_assets_gain_a_tokenizer_and_lose_the_places_of_files(folder):
    write_json(folder, "config.json", {"model_type": "distilbert", "_name_or_path": "/home/me/net"})
    assets = copied_assets(save_bert_vocabulary(folder, special_tokens_map_file="/home/me/map"))
    plain = hub.PreTrainedTokenizerFast(tokenizer_file=str(assets / "tokenizer.json"))
    assert plain("w1 w2 w3")["input_ids"] == IDS[0].tolist()
    assert hub.AutoTokenizer.from_pretrained(assets)("w1 w2 w3")["input_ids"] == IDS[0].tolist()
    assert not any("/home/me" in it.read_text() for it in assets.iterdir())


@pytest.fixture
def pets(folder):
    names = {0: "hamster", 1: "guinea pig, Cavia cobaya", 2: "Shih-Tzu"}
    hub.ViTConfig(**PICTURES, id2label=names).save_pretrained(folder)
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 8}}
    write_json(folder, "processor_config.json", {"image_processor": processor})

    def load(*files, **args):
        put_images(root := folder.parent / "photos", *files)
        return HubImages(root, repository=folder, task="image-classification", **args)

    return load


def test_the_interface_names_a_processor_that_the_assets_hold(pets, folder):
    assets = copied_assets(folder)
    assert (assets.parent / pets("a.png").app_preprocessing["processor"]).is_file()
    assert hub.AutoImageProcessor.from_pretrained(assets).size["height"] == 8


def test_class_folders_take_the_models_numbers(pets):
    data = pets("all/guinea_pig/1/a.png", "all/hamster/a.png", "all/shih_tzu/a.png")
    assert [label for _, label in data] == [1, 0, 2]


def test_a_folder_that_is_no_class_is_refused(pets):
    with pytest.raises(RecipeMismatch, match="the folder 'rabbit' is not a class"):
        pets("hamster/a.png", "rabbit/a.png")
    assert [label for _, label in pets(labels="none")] == [None, None]


def test_the_closest_name_wins_and_a_tie_is_refused():
    names = ["crane", "crane", "cardigan", "Cardigan, Cardigan Welsh corgi", "0"]
    classes = ClassFolders(dict(enumerate(names)), [])
    folders = ("cardigan", "Cardigan", "cardigan-welsh-corgi", "#0", "001")
    assert [classes.index([it]) for it in folders] == [2, 3, 3, 0, 1]
    for folder in ("crane", "0"):
        with pytest.raises(RecipeMismatch, match="could be the class"):
            classes.index([folder])


def test_wordnet_ids_give_the_order_only_if_all_are_there():
    names = {it: "tench, Tinca tinca" if it == 0 else f"class {it}" for it in range(1000)}
    folders = [f"n{it:08}" for it in range(1000)]
    assert ClassFolders(names, folders).index([folders[7]]) == 7
    with pytest.raises(RecipeMismatch, match="not a class"):
        ClassFolders(names, folders[5:15]).index([folders[7]])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("今天，天气好。", "今 天 天 气 好"),  # noqa: RUF001
        ("コーヒーをiPhoneで2杯", "コ ー ヒ ー を iphone で 2 杯"),
        ("สวัสดี ครับ", "ส วั ส ดี ค รั บ"),
        ("नमस्ते, दुनिया। मैं", "नमस्ते दुनिया मैं"),
        ("안녕하세요 여러분", "안녕하세요 여러분"),
        ("[Musik] Gru\u0308ß\u00adgott, Welt!", "grüßgott welt"),
    ],
)
def test_what_counts_as_a_word(text, words):
    assert words_of(text) == words.split()


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("今天ーをสว"), st.integers(0, 9))
def test_a_space_changes_nothing_in_a_script_without_them(text, at):
    assert words_of(f"{text[:at]} {text[at:]}") == words_of(text) == list(text)


@pytest.mark.parametrize(
    ("stored", "forced", "asked", "wanted"),
    [
        ({}, [[1, None], [2, 9]], None, ("en", "transcribe")),
        ({"language": "German"}, None, None, ("de", "transcribe")),
        ({"language": "<|de|>", "task": "translate"}, None, None, ("de", "translate")),
        ({}, [[1, 6], [2, 9]], None, ("de", "transcribe")),
        ({"language": "de"}, None, "en", ("en", "transcribe")),
    ],
)
def test_whisper_keeps_its_stored_language(folder, stored, forced, asked, wanted):
    ids = {"lang_to_id": {"<|en|>": 5, "<|de|>": 6}, "task_to_id": {"transcribe": 9}}
    write_json(folder, "generation_config.json", {"forced_decoder_ids": forced})
    assert _language_and_task(folder, SimpleNamespace(**ids, **stored), asked) == wanted
