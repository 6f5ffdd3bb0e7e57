//! The parts of cuDNN that say how much memory they need.

mod answers;
mod card;
mod graphs;
mod installed;
mod recurrent;
