"""Kernels for time scales, precession and nutation. Angles are in radians, and times in days from J2000.

Saved models depend on these constants, so an updated table needs a new recipe version.
"""

from math import cos, pi, sin

import numpy as np

from bernoullinet.jit.compiler import jit_helper

J2000 = 2451545.0
DEGREE = pi / 180
ARCSECOND = DEGREE / 3600

# Terrestrial Time minus Universal Time, in seconds, every 5 years from 1590: Morrison, Stephenson, Hohenkerk and
# Zawilski's curve, then the IERS's measurements, then a forecast, as Skyfield 1.55 evaluates them.
DELTA_T = np.array([
    125.3, 117.1, 109.1, 101.4, 93.8, 86.5, 79.5, 72.8, 66.3, 60.2, 54.4, 49.0, 44.0, 39.3, 35.0, 31.1, 27.6, 24.4,
    21.6, 19.2, 17.2, 15.5, 14.1, 13.1, 12.4, 12.1, 12.1, 12.4, 13.0, 13.8, 14.7, 15.8, 16.9, 18.0, 19.0, 19.9,
    20.7, 21.2, 21.4, 21.3, 20.8, 19.8, 18.4, 16.6, 15.7, 16.4, 16.5, 14.1, 10.8, 8.5, 7.6, 8.0, 9.3, 10.4, 9.0,
    8.3, 2.4, -1.1, -3.2, -4.4, -3.9, -5.0, -2.0, 4.9, 11.1, 17.5, 21.6, 23.8, 24.4, 24.2, 24.4, 27.1, 28.9, 30.4,
    33.1, 35.1, 39.9, 45.5, 50.5, 54.3, 56.9, 60.8, 63.8, 64.7, 66.1, 67.6, 69.4, 69.1, 69.1, 69.3, 69.7, 70.4,
    71.4, 72.7, 74.2, 76.0, 78.1, 80.4, 83.0, 85.8, 88.9, 92.3, 95.9, 99.8, 104.0, 108.4, 113.0, 117.9, 123.1,
    128.5, 134.2, 140.1, 146.3, 152.7, 159.4, 166.3, 173.4, 180.9, 188.5, 196.4, 204.6, 213.0, 221.6, 230.5, 239.6,
])  # fmt: skip

# The largest terms of the IAU 1980 nutation, accurate to 0.1 arcsecond: multiples of the Moon's anomaly, the Sun's
# anomaly, the Moon's argument of latitude, its elongation and its node, then arcseconds in longitude and obliquity.
NUTATION = np.array([
    [0, 0, 0, 0, 1, -17.1996, 9.2025],
    [0, 0, 2, -2, 2, -1.3187, 0.5736],
    [0, 0, 2, 0, 2, -0.2274, 0.0977],
    [0, 0, 0, 0, 2, 0.2062, -0.0895],
    [0, 1, 0, 0, 0, 0.1426, 0.0054],
    [1, 0, 0, 0, 0, 0.0712, -0.0007],
    [0, 1, 2, -2, 2, -0.0517, 0.0224],
    [0, 0, 2, 0, 1, -0.0386, 0.0200],
    [1, 0, 2, 0, 2, -0.0301, 0.0129],
])  # fmt: skip

# Each zodiac's mean ayanamsa at J2000, in degrees.
AYANAMSAS = {"tropical": 0.0, "lahiri": 23.857092, "fagan_bradley": 24.740300}

Vector = tuple[float, float, float]
Frame = tuple[float, float, float, float, float, float]


@jit_helper
def wrap_degrees(degrees: float) -> float:
    """Reduce `degrees` to [0, 360)."""
    wrapped = degrees - 360.0 * np.floor(degrees / 360.0)
    return wrapped if 0.0 <= wrapped < 360.0 else 0.0


@jit_helper
def to_terrestrial_time(ut: float) -> float:
    position = (ut / 365.25 + 410.0) / 5.0
    i = int(position)
    return ut + (DELTA_T[i] + (position - i) * (DELTA_T[i + 1] - DELTA_T[i])) / 86400.0


@jit_helper
def compute_orientation(ut: float, tt: float) -> tuple[Frame, float, float, float, float]:
    """Return the ecliptic frame of date, the obliquity, Greenwich sidereal time, the Moon's mean node, and the
    precession in longitude from the mean equinox of J2000 to the true equinox of date (IAU 2006)."""
    t = tt / 36525.0
    node = (125.0445479 + t * (-1934.1362891 + t * (0.0020754 + t / 467441.0))) * DEGREE
    delta_psi = delta_epsilon = 0.0
    for k in range(len(NUTATION)):
        argument = NUTATION[k, 4] * node + DEGREE * (
            NUTATION[k, 0] * (134.96298 + 477198.867398 * t)
            + NUTATION[k, 1] * (357.52772 + 35999.050340 * t)
            + NUTATION[k, 2] * (93.27191 + 483202.017538 * t)
            + NUTATION[k, 3] * (297.85036 + 445267.111480 * t)
        )
        delta_psi += NUTATION[k, 5] * ARCSECOND * sin(argument)
        delta_epsilon += NUTATION[k, 6] * ARCSECOND * cos(argument)
    gamma = (-0.052928 + t * (10.556378 + t * (0.4932044 - t * 0.00031238))) * ARCSECOND
    phi = (84381.412819 + t * (-46.811016 + t * (0.0511268 + t * 0.00053289))) * ARCSECOND
    psi = (-0.041775 + t * (5038.481484 + t * (1.5584175 - t * 0.00018522))) * ARCSECOND + delta_psi
    obliquity = (84381.406 + t * (-46.836769 + t * (-0.0001831 + t * 0.0020034))) * ARCSECOND + delta_epsilon
    rotation = 2 * pi * (ut - np.floor(ut) + 0.7790572732640 + 0.00273781191135448 * ut)
    sidereal_time = rotation + (0.014506 + t * (4612.156534 + t * 1.3915817)) * ARCSECOND + delta_psi * cos(obliquity)
    frame = (cos(gamma), sin(gamma), cos(phi), sin(phi), cos(psi), sin(psi))
    precession = t * (5028.796195 + t * 1.1054348) * ARCSECOND
    return frame, obliquity, sidereal_time, node + delta_psi, precession + delta_psi


@jit_helper
def compute_ayanamsa(ayanamsa_j2000: float, precession: float) -> float:
    """Return tropical minus sidereal longitude, in degrees. `ayanamsa_j2000` is a value of AYANAMSAS."""
    return ayanamsa_j2000 + precession / DEGREE if ayanamsa_j2000 else 0.0


@jit_helper
def to_ecliptic(frame: Frame, x: float, y: float, z: float) -> Vector:
    """Rotate a vector from the ephemeris's fixed axes to the ecliptic and true equinox of date."""
    cos_gamma, sin_gamma, cos_phi, sin_phi, cos_psi, sin_psi = frame
    x, y = cos_gamma * x + sin_gamma * y, cos_gamma * y - sin_gamma * x
    y, z = cos_phi * y + sin_phi * z, cos_phi * z - sin_phi * y
    return cos_psi * x - sin_psi * y, cos_psi * y + sin_psi * x, z
