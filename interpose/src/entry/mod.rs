//! All that the library exports, and the three ways by which a program reaches a hook: by link, by `dlsym` and by
//! `cuGetProcAddress`.

mod api;
mod dispatch;
mod dlsym;
mod forward;
mod hook;
mod lifetime;
mod nesting;
mod proc_address;
mod reroute;
mod routes;
mod sanitizer;
mod table;
mod unload;
mod variants;
