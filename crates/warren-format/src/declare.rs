//! The macro that declares forms, so that a field's tag and version stand beside it and nowhere else.

/// Declares structs and enums as forms.
///
/// ```text
/// struct Example {
///     "1" name: Name,
///     "2" [since V2] colour: Option<u8>,
/// }
///
/// enum Shape {
///     "Point" Point,
///     "Circle" Circle(radius: u64),
///     "Box" [since V2] Rectangle { "1" width: u64, "2" height: u64 },
/// }
/// ```
///
/// The quoted tag is what is written, so the name after it may change. What has no `since` is of version 1.
///
/// A field with `since` goes after all that have none. It is left out while it has its default value, which is also
/// what older data reads as. With any other value it needs its version.
///
/// The golden test fails if anything is added or changed without `since`.
macro_rules! forms {
    ($($(#[$attribute:meta])* $kind:ident $name:ident $body:tt)*) => {
        $(form! { $(#[$attribute])* $kind $name $body })*

        /// The samples of each of this module's forms.
        #[cfg(test)]
        pub(crate) fn samples(version: $crate::Version) -> Vec<$crate::tests::Golden> {
            [$($crate::tests::golden::<$name>(stringify!($name), version)),*].concat()
        }
    };
}

/// The version after `since`, or the first.
macro_rules! since {
    () => {
        $crate::Version::V1
    };
    ($version:ident) => {
        $crate::Version::$version
    };
}

/// The version that one field needs.
macro_rules! field_needs {
    ($value:ident) => {
        $crate::Form::needs($value)
    };
    ($value:ident $since:ident) => {
        match $crate::declare::is_default($value) {
            true => $crate::Version::V1,
            false => $crate::Form::needs($value).max($crate::Version::$since),
        }
    };
}

/// A field's value in a sample. It follows from the tag, so that fields that swap places change the bytes.
#[cfg(test)]
macro_rules! field_sample {
    ($version:ident, $tag:literal) => {
        $crate::tests::Sample::sample($tag.parse().expect("a field's tag is a number"), $version)
    };
    ($version:ident, $tag:literal $since:ident) => {
        if $version >= $crate::Version::$since { field_sample!($version, $tag) } else { Default::default() }
    };
}

macro_rules! form {
    (
        $(#[$attribute:meta])* struct $name:ident {
            $($(#[$doc:meta])* $tag:literal $([since $since:ident])? $field:ident: $type:ty,)*
        }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        pub struct $name {$(
            $(#[$doc])*
            #[serde(rename = $tag)]
            $(
                #[doc = concat!("Since ", stringify!($since), ".")]
                #[serde(default, skip_serializing_if = "crate::declare::is_default")]
            )?
            pub $field: $type,
        )*}

        impl $crate::Form for $name {
            fn needs(&self) -> $crate::Version {
                let Self { $($field),* } = self;
                since!()$(.max(field_needs!($field $($since)?)))*
            }
        }

        #[cfg(test)]
        impl $crate::tests::Sample for $name {
            fn sample(_: u8, version: $crate::Version) -> Self {
                Self { $($field: field_sample!(version, $tag $($since)?)),* }
            }
        }
    };

    (
        $(#[$attribute:meta])* enum $name:ident {$(
            $(#[$doc:meta])* $tag:literal $([since $since:ident])? $variant:ident
            $(($($item:ident: $item_type:ty),*))?
            $({ $($field_tag:literal $([since $field_since:ident])? $field:ident: $type:ty),* $(,)? })?,
        )*}
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        pub enum $name {$(
            $(#[$doc])*
            #[serde(rename = $tag)]
            $variant
            $(($($item_type),*))?
            $({$(
                #[serde(rename = $field_tag)]
                $(
                    #[doc = concat!("Since ", stringify!($field_since), ".")]
                    #[serde(default, skip_serializing_if = "crate::declare::is_default")]
                )?
                $field: $type,
            )*})?,
        )*}

        impl $crate::Form for $name {
            fn needs(&self) -> $crate::Version {
                match self {$(
                    Self::$variant $(($($item),*))? $({ $($field),* })? => since!($($since)?)
                        $($(.max(field_needs!($item)))*)?
                        $($(.max(field_needs!($field $($field_since)?)))*)?,
                )*}
            }
        }

        #[cfg(test)]
        impl $crate::tests::Sample for $name {
            fn sample(_: u8, version: $crate::Version) -> Self {
                Self::samples(version).swap_remove(0).1
            }

            #[allow(unused_variables, reason = "a variant may hold nothing")]
            fn samples(version: $crate::Version) -> Vec<(&'static str, Self)> {
                let variants = [$((
                    since!($($since)?),
                    $tag,
                    Self::$variant
                        $(($(<$item_type as $crate::tests::Sample>::sample(1, version)),*))?
                        $({ $($field: field_sample!(version, $field_tag $($field_since)?)),* })?,
                )),*];
                let known = variants.into_iter().filter(|(since, ..)| *since <= version);
                known.map(|(_, tag, sample)| (tag, sample)).collect()
            }
        }
    };
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
