"""Features straight from an utterance's audio. Importing this module loads the compiled front end."""

from sbesv.errors import UserError
from sbesv.features.extract import Extracted, NoSpeechError, extract
from sbesv.features.frontend import FrontEnd
from sbesv.io.audio import read_audio
from sbesv.io.datadir import Utterance


def extract_utterance(front: FrontEnd, utterance: Utterance, channel: str | None = None) -> Extracted:
    """Read and extract, naming the file and the utterance if there is no speech."""
    try:
        return extract(front, read_audio(utterance, front.sample_frequency, channel))
    except NoSpeechError as fault:
        raise UserError(f"{utterance}: {fault}; record it again, or remove it") from fault
