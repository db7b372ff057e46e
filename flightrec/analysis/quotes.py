"""The lines of a log that a verdict rests on."""

from flightrec.analysis.finding import Finding
from flightrec.analysis.scene import Scene
from flightrec.evidence.records import Quote

_OF_CULPRITS = 4
_OF_OTHERS = 2


def quotes_for(scene: Scene, finding: Finding) -> tuple[Quote, ...]:
    file_context, quotes = scene.capture.file_context, scene.capture.quotes
    if file_context is None:
        return ()
    faults = {casualty.fault.rank for casualty in finding.casualties[:1]}
    own = [quote for quote in quotes if quote.rank in finding.culprits or quote.rank in faults][:_OF_CULPRITS]
    rest = [quote for quote in quotes if quote not in own]
    others = sorted(rest, key=lambda quote: quote.rank not in scene.waits)[:_OF_OTHERS]
    ended = [file_context.last_step, file_context.ending] if not quotes else []
    finished = [file_context.finished] if finding.kind == "healthy" else file_context.remarks
    chosen = [quote for quote in (*own, *others, *ended, *finished, *file_context.earlier) if quote]
    return tuple({(quote.file, quote.line): quote for quote in reversed(chosen)}.values())[::-1]
