"""Encoders for the image formats that users submit. Those in LOSSLESS require gray pixels."""

import io
from functools import partial

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, PngImagePlugin

from tests.support.images import build_raw_png, encode_image

BROKEN_EXIF = b"Exif\0\0MM\0*\0\0\0\x08\xff\xff\x01\x12\0\x03\xff\xff\xff\xff"

# The transform from upright to stored pixels, for each EXIF orientation.
STORAGE_TRANSFORMS = {
    1: lambda upright: upright,
    2: np.fliplr,
    3: partial(np.rot90, k=2),
    4: np.flipud,
    5: lambda upright: upright.swapaxes(0, 1),
    6: np.rot90,
    7: lambda upright: np.rot90(upright, 2).swapaxes(0, 1),
    8: partial(np.rot90, k=3),
}


def encode_oriented(pixels, orientation, image_format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    options = {} if image_format == "TIFF" else {"quality": 100}
    return encode_image(STORAGE_TRANSFORMS[orientation](pixels), image_format, exif=exif, **options)


def make_encoder(image_format, mode="RGB", **options):
    return lambda pixels: encode_image(
        Image.fromarray(pixels).convert(mode), image_format, **options
    )


def convert_to_palette(pixels):
    image = Image.fromarray(255 - pixels[..., 0])
    image.putpalette([255 - index for index in range(256) for _ in "rgb"])
    return image


def convert_to_16_bits(pixels):
    return pixels.astype(np.uint16) * 257


def encode_48_bit_png(pixels):
    rows = [row.astype(">u2").tobytes() for row in convert_to_16_bits(pixels)]
    return build_raw_png(*pixels.shape[1::-1], 16, 2, rows)


def encode_heic(pixels):
    buffer = io.BytesIO()
    image = pillow_heif.from_bytes("RGB", pixels.shape[1::-1], pixels.tobytes())
    image.save(buffer, quality=-1, chroma=444)
    return buffer.getvalue()


def encode_mpo(pixels):
    preview = Image.new("RGB", (16, 16))
    return encode_image(pixels, "MPO", quality=95, save_all=True, append_images=[preview])


def encode_tiff_with_preview(pixels):
    preview = Image.new("RGB", (16, 16))
    preview.encoderinfo = {"tiffinfo": {ExifTags.Base.NewSubfileType: 1}}
    return encode_image(pixels, "TIFF", save_all=True, append_images=[preview])


def encode_png_with_long_xmp(pixels):
    info = PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", "edit " * 500_000, zip=True)
    return encode_image(pixels, pnginfo=info)


LOSSLESS = {
    "png": make_encoder("PNG"),
    "png gray": make_encoder("PNG", "L"),
    "png gray with alpha": make_encoder("PNG", "LA"),
    "png with alpha": make_encoder("PNG", "RGBA"),
    "png palette": lambda pixels: encode_image(convert_to_palette(pixels)),
    "png 16-bit gray": lambda pixels: encode_image(convert_to_16_bits(pixels[..., 0])),
    "png 16-bit color": encode_48_bit_png,
    "png with damaged exif": make_encoder("PNG", exif=BROKEN_EXIF),
    "png with a long history": encode_png_with_long_xmp,
    "webp lossless": make_encoder("WEBP", lossless=True),
    "webp with damaged exif": make_encoder("WEBP", lossless=True, exif=b"Exif\0\0nonsense"),
    "gif": lambda pixels: encode_image(convert_to_palette(pixels), "GIF"),
    "bmp": make_encoder("BMP"),
    "tiff": make_encoder("TIFF"),
    "tiff lzw": make_encoder("TIFF", compression="tiff_lzw"),
    "tiff cmyk": make_encoder("TIFF", "CMYK"),
    "tiff 16-bit": lambda pixels: encode_image(convert_to_16_bits(pixels[..., 0]), "TIFF"),
    "tiff float": lambda pixels: encode_image((pixels[..., 0] / 255).astype(np.float32), "TIFF"),
    "tiff with a preview": encode_tiff_with_preview,
}
LOSSY = {
    "jpeg": make_encoder("JPEG", quality=95),
    "jpeg progressive": make_encoder("JPEG", quality=95, progressive=True),
    "jpeg cmyk": make_encoder("JPEG", "CMYK", quality=95),
    "jpeg with unusual subsampling": make_encoder("JPEG", "CMYK", quality=95, subsampling=2),
    "jpeg with damaged exif": make_encoder("JPEG", quality=95, exif=BROKEN_EXIF),
    "mpo": encode_mpo,
    "webp": make_encoder("WEBP", quality=95),
    "avif": make_encoder("AVIF", quality=95),
    "heic": encode_heic,
}
