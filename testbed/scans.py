"""Small DICOM and NIfTI files, whose tags hold a patient's details that must never be seen again."""

import nibabel
import numpy as np
import pydicom
from pydicom.uid import CTImageStorage, generate_uid

PATIENT = "Zzyzx"
AXIAL = (1, 0, 0, 0, 1, 0)


def dicom(pixels, *, photometric="MONOCHROME2", bits=None, **tags):
    found = pydicom.Dataset()
    found.SOPClassUID = CTImageStorage
    found.PatientName = found.PatientID = PATIENT
    found.SeriesInstanceUID = generate_uid()
    found.set_pixel_data(np.ascontiguousarray(pixels), photometric, bits or 8 * pixels.itemsize)
    found.update(tags)
    return found


def save(tags, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    tags.save_as(path, enforce_file_format=True)
    return path


def write_series(folder, slices, cosines=AXIAL, step=(0, 0, 2.5)):
    """The files have no suffix, and their names and numbers are in no useful order."""
    series = generate_uid()
    for place, (pixels, name) in enumerate(zip(slices, np.random.default_rng(0).permutation(len(slices)), strict=True)):
        where = {"ImageOrientationPatient": list(cosines), "ImagePositionPatient": [place * own for own in step]}
        save(dicom(pixels, SeriesInstanceUID=series, InstanceNumber=int(name), **where), folder / f"IM{name}")
    return folder


def write_nifti(path, volume):
    """`volume` runs towards the head, the back and the left. It is stored as NIfTI usually is, in RAS."""
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(volume.T[::-1, ::-1], np.eye(4)), path)
    return path
