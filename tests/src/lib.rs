//! Tests of Koel through its public API and its real binaries, and of the code in the manual.
#![cfg(any(test, doctest))]

#[cfg(test)]
mod suite;

#[cfg(doctest)]
#[doc = include_str!("wrong_wiring.md")]
struct WrongWiring;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../docs/api.md")]
struct ApiGuide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/guarantees.md")]
struct Guarantees;

#[cfg(doctest)]
#[doc = include_str!("../../docs/time.md")]
struct Time;

#[cfg(doctest)]
#[doc = include_str!("../../docs/mesh.md")]
struct Mesh;

#[cfg(doctest)]
#[doc = include_str!("../../docs/formats.md")]
struct Formats;
