//! Types that live in a column and on the wire, declared once.

/// Declares an enum that is stored as snake-case text and mirrors a proto enum, without its "unspecified".
#[macro_export]
macro_rules! stored_enum {
    ($(#[$doc:meta])* $name:ident: $wire:ty { $($(#[$variant_doc:meta])* $variant:ident),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, sqlx::Type)]
        #[sqlx(type_name = "text", rename_all = "snake_case")]
        pub enum $name {
            $($(#[$variant_doc])* $variant),+
        }

        impl $name {
            /// The value of a proto field, unless it is unspecified or unknown.
            #[allow(dead_code)]
            pub fn from_wire(value: i32) -> Option<Self> {
                [$(Self::$variant),+].into_iter().find(|known| i32::from(*known) == value)
            }
        }

        impl From<$name> for i32 {
            fn from(value: $name) -> i32 {
                match value {
                    $($name::$variant => <$wire>::$variant.into()),+
                }
            }
        }
    };
}

/// Declares a UUID that cannot be mistaken for another kind.
#[macro_export]
macro_rules! belay_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, sqlx::Type)]
        #[sqlx(transparent)]
        pub struct $name(pub uuid::Uuid);

        impl From<uuid::Uuid> for $name {
            fn from(id: uuid::Uuid) -> Self {
                Self(id)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}
