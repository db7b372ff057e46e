"""The lines of a log that a verdict rests on."""

from flightrec.analysis.finding import Finding
from flightrec.analysis.scene import Scene
from flightrec.evidence.records import Quote

_OF_CULPRITS = 4
_OF_OTHERS = 2


def quotes_for(scene: Scene, finding: Finding) -> tuple[Quote, ...]:
    course, quotes = scene.capture.course, scene.capture.quotes
    if course is None:
        return ()
    faults = {casualty.fault.rank for casualty in finding.casualties[:1]}
    own = [quote for quote in quotes if quote.rank in finding.culprits or quote.rank in faults][:_OF_CULPRITS]
    rest = [quote for quote in quotes if quote not in own]
    others = sorted(rest, key=lambda quote: quote.rank not in scene.waits)[:_OF_OTHERS]
    ended = [course.last_step, course.ending] if not quotes else []
    finished = [course.finished] if finding.kind == "healthy" else course.remarks
    chosen = [quote for quote in (*own, *others, *ended, *finished, *course.earlier) if quote]
    return tuple({(quote.file, quote.line): quote for quote in reversed(chosen)}.values())[::-1]
