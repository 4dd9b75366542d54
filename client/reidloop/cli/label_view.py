"""The images that look mislabelled, in a terminal."""

from reidloop.cli.output import say, table
from reidloop.types import Domain, LabelReview


def latest_review(domain: Domain) -> LabelReview | None:
    return next(filter(None, (upload.get("label_review") for upload in reversed(domain["uploads"]))), None)


def show_suspect_count(review: LabelReview | None) -> None:
    if review and review["suspects"]:
        say(f"{_summary(review)} `reidloop domains mislabelled` lists them.", "yellow")


def show_review(review: LabelReview | None) -> None:
    if review is None:
        say("The site's labels have not been checked. That happens when it is trained on.")
        return
    if review["suspects"]:
        rows = (
            [
                one["path"],
                one["person_id"],
                f"{one['similarity']:.2f}",
                one["nearest_person_id"],
                f"{one['nearest_similarity']:.2f}",
            ]
            for one in review["suspects"]
        )
        table(["path", "labelled", "similarity", "nearest person", "similarity"], rows)
    say(_summary(review))


def _summary(review: LabelReview) -> str:
    checked = f"{review['checked']} of {review['images']} training images were checked"
    return f"{checked}, and {len(review['suspects'])} look mislabelled."
