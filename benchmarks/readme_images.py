"""Draw the README's image of each job, docs/pictures/jobs.jpg."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

import facespot
from facespot.imaging.read import EXAMPLE_IMAGE_PATH

photo = Image.open(EXAMPLE_IMAGE_PATH).crop((65, 0, 385, 320))
tilted = (
    Image.open(EXAMPLE_IMAGE_PATH).rotate(25, Image.Resampling.BICUBIC, center=(225, 160)).crop((105, 40, 345, 280))
)
faces = facespot.detect(photo)
tilted_faces = facespot.detect(tilted)
panels = {
    "detect": facespot.draw(photo, faces),
    "crop": facespot.crop(photo, faces.largest(), size=240)[0],
    "detect, tilted": facespot.draw(tilted, tilted_faces),
    "align": facespot.align(tilted, tilted_faces.largest(), size=240)[0],
    "anonymize": facespot.anonymize(photo),
    "anonymize, mosaic": facespot.anonymize(photo, method="mosaic"),
}
sheet = Image.new("RGB", (204 * len(panels) - 4, 228), "white")
for index, (name, pixels) in enumerate(panels.items()):
    sheet.paste(Image.fromarray(pixels).resize((200, 200), Image.Resampling.LANCZOS), (204 * index, 0))
    ImageDraw.Draw(sheet).text((204 * index + 100, 214), name, "black", ImageFont.load_default(16), anchor="mm")
sheet.save(Path(__file__).parents[1] / "docs/pictures/jobs.jpg", quality=88)
