//! The console against the real stack, over plain HTTP and in Chromium.

mod forms;
mod guards;
mod live;
mod pages;
mod scene;
mod sign_in;
pub mod site;
