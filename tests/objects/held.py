"""Objects that mapped functions really hold. A maker takes a folder and gives the object and its use."""

import importlib
import io
import re
import sqlite3

TEXTS = [" ".join("abcdefgh"[x * n % 8] * (1 + n % 3) for n in range(3 + x % 9)) for x in range(64)]
MAKERS = {}  # by the object's name in docs/patches/objects.md

OBJECT = USE = None


def by_global(row):
    """Stock hashes only the name of this function, and so never sees the object."""
    return {"y": repr(USE(OBJECT, row["text"]))}


def maker(name, module):
    def register(function):
        MAKERS[name] = (module, lambda folder: function(importlib.import_module(module), folder))

    return register


def _pieces(folder):
    import sentencepiece

    if not (folder / "pieces.model").exists():
        options = {"model_prefix": str(folder / "pieces"), "vocab_size": 20, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(TEXTS), **options)
    return str(folder / "pieces.model")


def _words():
    import tokenizers

    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1, "bb": 2}, unk_token="?"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return backend


@maker("A fast tokenizer of transformers", "transformers")
def _(transformers, folder):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=_words())
    return tokenizer, lambda it, text: it(text, truncation=True, max_length=4)["input_ids"]


@maker("A slow tokenizer of transformers", "transformers")
def _(transformers, folder):
    kind = getattr(transformers, "SentencePieceBackend", transformers.T5Tokenizer)
    return kind(vocab_file=_pieces(folder)), lambda it, text: it(text)["input_ids"]


@maker("`tokenizers.Tokenizer`", "tokenizers")
def _(tokenizers, folder):
    return _words(), lambda it, text: it.encode(text).ids


@maker("A sentencepiece processor", "sentencepiece")
def _(sentencepiece, folder):
    return sentencepiece.SentencePieceProcessor(model_file=_pieces(folder)), lambda it, text: it.encode(text)


@maker("A tiktoken encoding", "tiktoken")
def _(tiktoken, folder):
    ranks = {**{bytes([byte]): byte for byte in range(256)}, b"aa": 256}
    encoding = tiktoken.Encoding("small", pat_str=r"\S+|\s+", mergeable_ranks=ranks, special_tokens={})
    return encoding, lambda it, text: it.encode(text)


@maker("An NLTK stemmer", "nltk")
def _(nltk, folder):
    return nltk.PorterStemmer(), lambda it, text: it.stem(text + "ing")


@maker("A jieba tokenizer", "jieba")
def _(jieba, folder):
    (folder / "words.txt").write_text("aa 3\nbb 2\n")
    tokenizer = jieba.Tokenizer(str(folder / "words.txt"))
    tokenizer.initialize()  # Or stock's workers hang on the lock that dill has copied.
    return tokenizer, lambda it, text: it.lcut(text)


@maker("A Moses tokenizer", "sacremoses")
def _(sacremoses, folder):
    return sacremoses.MosesTokenizer("en"), lambda it, text: it.tokenize(text + ".")


@maker("A spaCy pipeline", "spacy")
def _(spacy, folder):
    return spacy.blank("en"), lambda it, text: [token.text for token in it(text)]


@maker("A faiss index", "faiss")
def _(faiss, folder):
    import numpy

    index = faiss.IndexFlatL2(1)
    index.add(numpy.arange(30, dtype="float32").reshape(-1, 1))
    return index, lambda it, text: it.search(numpy.array([[len(text)]], "float32"), 1)[1].tolist()


@maker("A BM25 index", "rank_bm25")
def _(rank_bm25, folder):
    index = rank_bm25.BM25Okapi([text.split() for text in TEXTS])
    return index, lambda it, text: int(it.get_scores(text.split()).argmax())


@maker("A MinHash of datasketch", "datasketch")
def _(datasketch, folder):
    def sketch(empty, text):
        (copy := empty.copy()).update(text.encode())
        return int(copy.hashvalues[0])

    return datasketch.MinHash(num_perm=8), sketch


@maker("An Aho-Corasick automaton", "ahocorasick")
def _(ahocorasick, folder):
    automaton = ahocorasick.Automaton()
    automaton.add_word("bb", 1)
    automaton.make_automaton()
    return automaton, lambda it, text: list(it.iter(text))


@maker("A fitted scikit-learn vectorizer", "sklearn.feature_extraction.text")
def _(text_features, folder):
    vectorizer = text_features.TfidfVectorizer().fit(TEXTS)
    return vectorizer, lambda it, text: it.transform([text]).indices.tolist()


@maker("A pattern of `re`", "re")
def _(_, folder):
    return re.compile("[a-d]+"), lambda it, text: it.findall(text)


@maker("A pattern of `regex`", "regex")
def _(regex, folder):
    return regex.compile(r"\p{L}{2}"), lambda it, text: it.findall(text)


@maker("An XPath of lxml", "lxml.etree")
def _(etree, folder):
    return etree.XPath("string(b)"), lambda it, text: str(it(etree.fromstring(f"<a><b>{text}</b></a>")))


@maker("The class `BeautifulSoup`", "bs4")
def _(bs4, folder):
    return bs4.BeautifulSoup, lambda it, text: it(f"<b>{text}</b>", "html.parser").get_text()


@maker("A jinja2 template", "jinja2")
def _(jinja2, folder):
    return jinja2.Template("<{{ text | upper }}>"), lambda it, text: it.render(text=text)


@maker("A Pillow image", "PIL.Image")
def _(image, folder):
    return image.linear_gradient("L"), lambda it, text: it.resize((4, len(text))).getpixel((1, 1))


@maker("An OpenCV equalizer", "cv2")
def _(cv2, folder):
    import numpy

    return cv2.createCLAHE(2.0, (1, 1)), lambda it, text: it.apply(
        numpy.uint8([list(text.encode())])
    ).tolist()


@maker("The module `soundfile`", "soundfile")
def _(soundfile, folder):
    def frames(module, text):
        module.write(sound := io.BytesIO(), [0.5] * len(text), 8000, format="WAV")
        return len(sound.getvalue())

    return soundfile, frames


@maker("A Whisper feature extractor", "transformers")
def _(transformers, folder):
    extractor = transformers.WhisperFeatureExtractor(feature_size=4, chunk_length=1)
    return extractor, lambda it, text: round(
        float(it([0.5] * len(text), sampling_rate=16000)["input_features"][0][0][0]), 3
    )


@maker("A pydantic model", "pydantic")
def _(pydantic, folder):
    return pydantic.create_model("Row", text=(str, ...)), lambda it, text: it(text=text).model_dump_json()


@maker("A SQLite connection", "sqlite3")
def _(_, folder):
    return sqlite3.connect(":memory:"), lambda it, text: it.execute("select upper(?)", [text]).fetchone()


@maker("A DuckDB connection", "duckdb")
def _(duckdb, folder):
    connection = duckdb.connect(config={"threads": 1})
    return connection, lambda it, text: it.execute("select upper(?)", [text]).fetchone()


@maker("An LMDB environment", "lmdb")
def _(lmdb, folder):
    store = lmdb.open(str(folder / "store"), lock=False)
    return store, lambda it, text: it.begin().get(text.encode(), len(text))


@maker("A torch module", "torch")
def _(torch, folder):
    torch.manual_seed(0)
    return torch.nn.Embedding(64, 2), lambda it, text: it(torch.tensor(len(text))).tolist()


@maker("A lazy module", "lazy_loader")
def _(lazy_loader, folder):
    return lazy_loader.load("colorsys"), lambda it, text: it.rgb_to_hsv(1, 1 / len(text), 0)
