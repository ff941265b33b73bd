"""Has each toolkit train tiny models, and records its greedy output and scores.

Runs in the toolkits' own environment: `make test-toolkits`. The argument is the folder to fill.
"""

import contextlib
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import sentencepiece
import yaml
from subword_nmt import apply_bpe, learn_bpe

MARIAN = {
    "layer_norm": "--layer-normalization --tied-embeddings",
    "amun": "--type amun --layer-normalization",
    "deep_lstm": "--enc-cell lstm --dec-cell lstm --enc-depth 2 --dec-depth 2 "
    "--layer-normalization",
    "alternating": "--enc-type alternating --enc-depth 2 --dec-depth 3 --tied-embeddings-all",
    "alternating_3": "--enc-type alternating --enc-depth 3 --dec-cell lstm --tied-embeddings-src",
    "words": "--output-omit-bias",
    "bpe": "",
    "own_pieces": "",
    "word_list": "",
}
OPENNMT = {
    "gru_dot": {"rnn_type": "GRU", "global_attention": "dot", "encoder_type": "rnn", "layers": 1},
    "mlp_bridge": {"global_attention": "mlp", "bridge": True, "layers": 3},
    "gru_bridge_no_feed": {"rnn_type": "GRU", "bridge": True, "input_feed": 0},
    "tied": {"share_vocab": True, "share_embeddings": True, "share_decoder_embeddings": True},
    "safetensors": {"save_format": "safetensors"},
    "no_attention": {"global_attention": "none"},
    "words": {"transforms": ["filtertoolong"]},
    "bpe": {
        "transforms": ["bpe"],
        "src_subword_model": "../codes",
        "tgt_subword_model": "../codes",
    },
}
JOEYNMT = {
    "bpe_luong_lstm": ("bpe", {"rnn_type": "lstm", "num_layers": 2}, {"attention": "luong"}),
    "words_last": (
        "word",
        {},
        {"init_hidden": "last", "input_feeding": False},
    ),
    "characters_zero": ("char", {}, {"init_hidden": "zero"}),
}
LIMIT = 12


def run(*command):
    environment = os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, *command], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def write_data():
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdeilmnost", k=rng.randint(2, 6))) for _ in range(40)]
    for name, count in (("train", 600), ("test", 40)):
        sources = [rng.choices(words, k=rng.randint(1, 6)) for _ in range(count)]
        Path(f"{name}.src").write_text("".join(" ".join(line) + "\n" for line in sources))
        Path(f"{name}.tgt").write_text("".join(" ".join(line[::-1]) + "\n" for line in sources))
    # The toolkits differ in whether a no-break space ends a word.
    lines = Path("test.src").read_text().splitlines(True)
    lines[::3] = [line.replace(" ", "\xa0", 1) for line in lines[::3]]
    Path("test.src").write_text("".join(lines))
    sentencepiece.SentencePieceTrainer.train(
        input="train.src", model_prefix="pieces", vocab_size=40, minloglevel=2
    )
    with Path("train.src").open() as text, Path("codes").open("w") as codes:
        learn_bpe.learn_bpe(text, codes, 40)
    with Path("codes").open() as codes:
        merges = apply_bpe.BPE(codes)
    for path in [*Path().glob("*.src"), *Path().glob("*.tgt")]:
        Path(f"{path}.bpe").write_text(
            "".join(map(merges.process_line, path.read_text().splitlines(True)))
        )


def marian(name, flags):
    def command(line):
        return run(
            "-c",
            "import sys, _pymarian; _pymarian.main(sys.argv[1:])",
            *line.split(),
            "--cpu-threads",
            "1",
            "-w",
            "64",
        )

    flags += "" if "--type" in flags else " --type s2s"
    end, plain = ".bpe" * (name == "bpe"), name in ("words", "bpe")
    vocabularies = "source.yml target.yml" if plain else "joint.spm joint.spm"
    # In these two vocabularies, </s> is not the first entry.
    if name == "own_pieces":
        shutil.copy("../pieces.model", "joint.spm")
    if name == "word_list":
        words = [*sorted(set(Path("../train.src").read_text().split()))[:38], "</s>", "<unk>"]
        Path("words.txt").write_text("\n".join(words) + "\n")
        vocabularies = "words.txt words.txt"
    common = f"-m model.npz -v {vocabularies}"
    command(
        f"train {common} -t ../train.src{end} ../train.tgt{end} --dim-emb 12 --dim-rnn 20 "
        f"--dim-vocabs "
        f"{'70 60' if plain else '40 40'} --after-batches 150 --mini-batch 16 --learn-rate 0.01 "
        f"--seed 1 {flags}"
    )
    output = command(
        f"decode {common} -i ../test.src{end} -b 1 --mini-batch 1 --max-length-factor 6"
    )
    Path("greedy").write_text(output.replace("@@ ", "").replace("@@\n", "\n"))
    Path("scores").write_text(
        command(
            f"score {common} -t ../test.src{end} ../test.tgt{end} --mini-batch 1 --maxi-batch 1"
        )
    )


def opennmt(name, changes):
    text = {
        "transforms": ["sentencepiece"],
        "src_subword_model": "../pieces.model",
        "tgt_subword_model": "../pieces.model",
    }
    settings = (
        text
        | {
            "data": {"corpus_1": {"path_src": "../train.src", "path_tgt": "../train.tgt"}},
            "save_data": "data",
            "src_vocab": "vocab.src",
            "tgt_vocab": "vocab.tgt",
            "save_model": "model",
            "encoder_type": "brnn",
            "layers": 2,
            "hidden_size": 20,
            "word_vec_size": 20,
            "param_init": 0.4,
            "train_steps": 60,
            "batch_size": 16,
            "bucket_size": 600,
            "optim": "adam",
            "learning_rate": 0.01,
            "num_workers": 0,
            "seed": 1,
        }
        | changes
    )
    Path("config.yaml").write_text(yaml.safe_dump(settings))
    decoding = {key: settings[key] for key in text} | {
        "model": "model_step_60.pt",
        "src": "../test.src",
        "tgt": "../test.tgt",
        "output": "greedy",
        "beam_size": 1,
        "batch_size": 1,
        "min_length": 1,
        "max_length": LIMIT,
        "max_length_ratio": 0,
    }
    Path("decoding.yaml").write_text(yaml.safe_dump(decoding))
    run("-m", "onmt.bin.build_vocab", "-config", "config.yaml", "-n_sample", "-1")
    run("-m", "onmt.bin.train", "-config", "config.yaml")
    for weights in Path().glob("model_step_60.safetensors"):
        # OpenNMT-py reads its weights only under a shard's name.
        shutil.copy(weights, "model_step_60.00.safetensors")
    run("-c", RECORD_GOLD_SCORES, "-config", "decoding.yaml")


RECORD_GOLD_SCORES = """
from onmt.bin.translate import main
from onmt.translate.translation import Translation
build = Translation.__init__
def record(self, *arguments):
    build(self, *arguments)
    scores[self.ind_in_bucket] = float(self.gold_score)
scores, Translation.__init__ = {}, record
main()
print(*(scores[i] for i in sorted(scores)), sep="\\n", file=open("scores", "w"))
"""


def joeynmt(name, variant):
    level, encoder, decoder = variant
    side = {
        "level": level,
        "tokenizer_type": "subword-nmt",
        "tokenizer_cfg": {"codes": "../codes"},
        "voc_min_freq": 20,
    }
    sizes = {
        "type": "recurrent",
        "hidden_size": 20,
        "embeddings": {"embedding_dim": 12, "scale": True},
    }
    settings = {
        "name": name,
        "joeynmt_version": "2.3.0",
        "model_dir": "run",
        "use_cuda": False,
        "data": {
            "train": "../train",
            "dev": "../test",
            "test": "../test",
            "dataset_type": "plain",
            "src": side | {"lang": "src"},
            "trg": side | {"lang": "tgt"},
        },
        "testing": {
            "beam_size": 1,
            "batch_size": 1,
            "max_output_length": LIMIT,
            "eval_metrics": ["bleu"],
        },
        "training": {
            "optimizer": "adam",
            "learning_rate": 0.01,
            "batch_size": 16,
            "epochs": 2,
            "validation_freq": 70,
            "logging_freq": 70,
            "overwrite": True,
            "early_stopping_metric": "loss",
            "scheduling": "exponential",
        },
        "model": {"encoder": sizes | encoder, "decoder": sizes | encoder | decoder},
    }
    Path("config.yaml").write_text(yaml.safe_dump(settings))
    run("-m", "joeynmt", "train", "config.yaml")
    Path("greedy").write_text(next(Path("run").glob("*.hyps.test")).read_text())


def main():
    root = Path(sys.argv[1])
    root.mkdir(parents=True, exist_ok=True)
    os.chdir(root)
    if not Path("test.tgt.bpe").exists():
        write_data()
    for make, variants in ((marian, MARIAN), (opennmt, OPENNMT), (joeynmt, JOEYNMT)):
        for name, variant in variants.items():
            folder = Path(f"{make.__name__}-{name}")
            if not (folder / "done").exists():
                print("making", folder, flush=True)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                with contextlib.chdir(folder):
                    make(name, variant)
                    Path("done").touch()


main()
